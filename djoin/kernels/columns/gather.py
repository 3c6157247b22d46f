"""Gathers: builds a new column from the rows of another, picked by number.

This is where a join copies its input's values into its output. Text and 32- to 128-bit values take
compiled loops that prefetch. Other columns take Arrow's or pandas' own ``take``.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, bitmap_of, contiguous, is_arrow
from djoin.kernels.compiled import (
    BLOCK,
    LOOKAHEAD,
    Array,
    copy_bytes,
    empty,
    fixed_values,
    loop,
    prefetch,
    read_only,
    text_buffers,
)


class RowSelection:
    """The row numbers to gather, where -1 gives a missing value.

    The numbers are trusted to be in range. One instance serves every column of a batch, so that
    what is derived from them is computed once.
    """

    def __init__(self, numbers: Array) -> None:
        self.numbers = read_only(numbers)

    @staticmethod
    def present(numbers: Array) -> "RowSelection":
        """Return the selection of numbers of which none is -1, which spares looking for one."""
        rows = RowSelection(numbers)
        rows.has_missing = False
        return rows

    def at(self, positions: "RowSelection") -> "RowSelection":
        """Return the selection of the numbers at these positions, none of which may be -1."""
        numbers = gather_numbers(self.numbers, positions.numbers)
        is_whole = vars(self).get("has_missing") is False  # It isn't worth finding out here.
        return RowSelection.present(numbers) if is_whole else RowSelection(numbers)

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def has_missing(self) -> bool:
        return bool(len(self) and self.numbers.min() < 0)

    @cached_property
    def validity(self) -> pa.Buffer | None:
        """The Arrow validity bitmap of the result, for a column that has no nulls of its own."""
        return bitmap_of(self.numbers >= 0) if self.has_missing else None

    @cached_property
    def arrow(self) -> pa.Array:
        """The row numbers as Arrow's ``take`` wants them, with a null for each -1."""
        return pa.array(self.numbers, mask=self.numbers < 0 if self.has_missing else None)


def gather(column: Column, rows: RowSelection | None) -> Column:
    """Return these rows of a column. None means all rows, and returns the column uncopied."""
    if rows is None:
        return column
    if not is_arrow(column):
        return _gather_pandas(column, rows)
    column = contiguous(column)
    if len(column):
        if pa.types.is_large_string(column.type) or pa.types.is_large_binary(column.type):
            return _gather_text(column, rows)
        is_fixed = pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)
        if is_fixed and column.type.bit_width in (32, 64, 128):
            return _gather_fixed(column, rows)
    return pc.take(column, rows.arrow, boundscheck=False)


def gather_numbers(numbers: Array, rows: Array) -> Array:
    """Return ``numbers[rows]``, for rows that are all in range."""
    picked = empty(len(rows), numbers.dtype)
    _gather_values(read_only(numbers), read_only(rows), picked)
    return picked


def _gather_pandas(column: Column, rows: RowSelection) -> Column:
    if not rows.has_missing:
        return column.take(rows.numbers)
    if column.dtype == object or isinstance(column.dtype, pd.IntervalDtype | pd.SparseDtype):
        picked = np.full(len(rows), None, object)
        present = rows.numbers >= 0
        picked[present] = np.asarray(column.take(rows.numbers[present]), object)
        return picked
    return pd.api.extensions.take(column, rows.numbers, allow_fill=True)


def _gather_validity(column: pa.Array, rows: RowSelection) -> pa.Buffer | None:
    if not column.null_count:
        return rows.validity
    flags = empty(len(rows), np.uint8)
    bitmap = read_only(np.frombuffer(column.buffers()[0], np.uint8))
    _gather_bits(bitmap, column.offset, rows.numbers, flags)
    return bitmap_of(flags)


def _gather_fixed(column: pa.Array, rows: RowSelection) -> pa.Array:
    raw_type = np.dtype({4: "i4", 8: "i8", 16: "c16"}[column.type.byte_width])
    picked = empty(len(rows), raw_type)
    _gather_values(read_only(fixed_values(column, raw_type)), rows.numbers, picked)
    bitmap = _gather_validity(column, rows)
    return pa.Array.from_buffers(column.type, len(rows), [bitmap, pa.py_buffer(picked)])


def _gather_text(column: pa.Array, rows: RowSelection) -> pa.Array:
    offsets, data = text_buffers(column)
    starts, new_offsets = empty(len(rows)), empty(len(rows) + 1)
    size = _measure_text(offsets, rows.numbers, starts, new_offsets)
    new_data = empty(size + BLOCK, np.uint8)
    _copy_text(data, starts, new_offsets, new_data)
    buffers = [_gather_validity(column, rows), *map(pa.py_buffer, (new_offsets, new_data[:size]))]
    return pa.Array.from_buffers(column.type, len(rows), buffers)


def decode_dictionary(column: pa.DictionaryArray) -> pa.Array:
    """Convert dictionary-encoded text to a plain ``large_string`` array.

    If the dictionary's entries are short and of similar length, little is wasted by allocating for
    the longest in every row. That saves the pass in which a gather measures its result.
    """
    dictionary = column.dictionary.cast(pa.large_string())
    offsets, data = text_buffers(dictionary)
    lengths = np.diff(offsets)
    if column.null_count or not len(dictionary) or lengths.max() > min(BLOCK, 4 * lengths.min()):
        return gather(
            dictionary, RowSelection(column.indices.cast(pa.int64()).fill_null(-1).to_numpy())
        )
    new_offsets = empty(len(column) + 1)
    new_data = empty(len(column) * int(lengths.max()) + BLOCK, np.uint8)
    padded = np.concatenate([data, np.zeros(BLOCK, np.uint8)])
    codes = read_only(fixed_values(column.indices.cast(pa.int32()), np.int32))
    size = _decode_short_text(offsets, padded, codes, new_offsets, new_data)
    buffers = [None, pa.py_buffer(new_offsets), pa.py_buffer(new_data[:size])]
    return pa.Array.from_buffers(dictionary.type, len(column), buffers)


@loop
def _decode_short_text(
    offsets: Array, data: Array, codes: Array, new_offsets: Array, new_data: Array
) -> int:
    """Copy each code's text, of at most ``BLOCK`` bytes. Return the total size."""
    size = 0
    new_offsets[0] = 0
    for i in range(len(codes)):
        start = offsets[np.uint64(codes[i])]
        copy_bytes(new_data, size, data, start, BLOCK)
        size += offsets[np.uint64(codes[i] + 1)] - start
        new_offsets[i + 1] = size
    return size


@loop
def _gather_values(values: Array, rows: Array, picked: Array) -> None:
    """Fill ``picked`` with the rows' values. Row -1 gets a value that the bitmap will hide."""
    last = len(rows) - 1
    for i in range(len(rows)):
        prefetch(values, rows[min(i + 2 * LOOKAHEAD, last)])
        picked[i] = values[np.uint64(max(rows[i], 0))]


@loop
def _gather_bits(bitmap: Array, offset: int, rows: Array, flags: Array) -> None:
    for i in range(len(rows)):
        bit = offset + max(rows[i], 0)
        flags[i] = bitmap[np.uint64(bit >> 3)] >> (bit & 7) & (rows[i] >= 0)


@loop
def _measure_text(offsets: Array, rows: Array, starts: Array, new_offsets: Array) -> int:
    """Fill in where each row's text starts in the source and the result. Return the total size."""
    last = len(rows) - 1
    size = 0
    new_offsets[0] = 0
    for i in range(len(rows)):
        prefetch(offsets, rows[min(i + 2 * LOOKAHEAD, last)])
        start = offsets[np.uint64(max(rows[i], 0))]  # Row -1 starts and ends at offsets[0].
        starts[i] = start
        size += offsets[np.uint64(rows[i] + 1)] - start
        new_offsets[i + 1] = size
    return size


@loop
def _copy_text(data: Array, starts: Array, new_offsets: Array, new_data: Array) -> None:
    """Copy each row's text to the position that ``_measure_text`` gave it."""
    last = len(starts) - 1
    for i in range(len(starts)):
        ahead = starts[min(i + LOOKAHEAD, last)]
        prefetch(data, ahead)
        prefetch(data, ahead + BLOCK - 1)
        length = new_offsets[i + 1] - new_offsets[i]
        if length <= BLOCK and starts[i] + BLOCK <= len(data):
            copy_bytes(new_data, new_offsets[i], data, starts[i], BLOCK)
        else:
            copy_bytes(new_data, new_offsets[i], data, starts[i], length)
