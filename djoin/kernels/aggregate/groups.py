"""Numbers the groups of rows that have equal values in some columns.

Each column is first turned into *codes*: integers that are equal where its values are. Null
and NaN share one code. The codes of several columns are then combined as the digits of a number.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, contiguous, is_arrow, null_flags
from djoin.kernels.columns.gather import RowSelection, gather, gather_numbers
from djoin.kernels.compiled import (
    LOOKAHEAD,
    Array,
    empty,
    fixed_values,
    loop,
    prefetch,
    read_only,
    text_buffers,
)
from djoin.kernels.hash.buckets import key_hashes
from djoin.kernels.hash.table import hashes_of_bytes
from djoin.kernels.keys.normalized_keys import floats, integers, null_mask

# An array with a slot for each possible code is quicker than a hash table, if it stays this small.
_FEW_SLOTS, _SLOTS_PER_ROW = 2**16, 8
_ROWS_PER_GROUP = 32  # Groups that are larger than this are unlikely to settle any text.
_MANY_TEXTS = 10_000  # From here on, Arrow takes up to six times as long as hashes and a check.
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Codes(NamedTuple):
    """An integer for each row, from 0 to below ``limit``."""

    values: Array
    limit: int


class Groups(NamedTuple):
    """Each row's group, numbered in order of appearance, and the first row of each group."""

    ids: Array
    first_rows: Array


def codes_of(column: Column) -> Codes:
    """Return the codes of a flat Arrow column or a categorical."""
    if isinstance(column, pd.Categorical):
        return Codes(column.codes.astype(np.int64) + 1, len(column.categories) + 1)
    column = contiguous(column)
    if pa.types.is_floating(column.type):  # Adding 0.0 turns -0.0 into 0.0.
        words = (floats(column) + 0.0).view(np.int64)
        if (nulls := null_mask(column)) is not None:
            words[nulls] = -1  # The bits of a NaN.
        return _dense(_hashed(words))
    if pa.types.is_primitive(column.type) and len(column) > column.null_count:
        words, nulls = integers(column), null_mask(column)
        if nulls is not None:  # A null's word is arbitrary, and would widen the span.
            words = np.where(nulls, words[nulls.argmin()], words)
        low, high = int(words.min()), int(words.max())
        if high - low < 2**62:
            found = Codes(np.subtract(words, low, out=empty(len(words))), high - low + 1)
        else:
            found = _dense(_hashed(words))
        if nulls is not None:
            found.values[nulls] = found.limit
        return Codes(found.values, found.limit + (nulls is not None))
    if _is_text(column) and len(column) >= _MANY_TEXTS:
        hashes = hashes_of_bytes(*text_buffers(column))
        if column.null_count:
            hashes[null_flags(column)] = -1
        groups = _hashed(hashes)
        if _repeats_firsts(column, gather_numbers(groups.first_rows, groups.ids)):
            return _dense(groups)
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return Codes(fixed_values(encoded.indices, np.int32), len(encoded.dictionary))


def groups_of(columns: Iterable[Codes], length: int) -> Groups:
    """Return the groups of ``length`` rows that are equal in all of these codes."""
    columns = list(columns)
    if len(columns) == 1 and columns[0].values.dtype == np.int64:
        return _numbered(columns[0])
    digits, limit = empty(length), 1
    digits.fill(0)
    for codes in columns:
        if limit * codes.limit >= 2**63:
            digits, limit = _dense(_numbered(Codes(digits, limit)))
        if limit * codes.limit >= 2**63:
            codes = _dense(_numbered(codes))
        _append_digit(digits, read_only(codes.values), codes.limit)
        limit *= max(1, codes.limit)
    return _numbered(Codes(digits, limit))


def groups_by_values(columns: Sequence[Column], length: int) -> Groups:
    """Return the groups of rows that are equal in all of these columns."""
    return groups_of(codes_of_all(columns, length), length)


def codes_of_all(columns: Sequence[Column], length: int) -> list[Codes]:
    """Return some codes that together are equal just where all of these columns are.

    Text is slow to hash, and often follows from another key, as a name does from an id. So it is
    first compared with that of each group's first row, and hashed only if it differs.
    """
    texts = [contiguous(x) for x in columns if _is_text(x)]
    others = [codes_of(x) for x in columns if not _is_text(x)]
    if not (texts and others):
        return [*others, *map(codes_of, texts)]
    groups = groups_of(others, length)
    if len(groups.first_rows) * _ROWS_PER_GROUP > length:
        firsts = gather_numbers(groups.first_rows, groups.ids)
        texts = [x for x in texts if not _repeats_firsts(x, firsts)]
    return [_dense(groups), *map(codes_of, texts)]


def _repeats_firsts(text: pa.Array, firsts: Array) -> bool:
    """Whether each row has the same text or null as the row that ``firsts`` gives it."""
    if text.null_count and not np.array_equal(nulls := null_flags(text), nulls[firsts]):
        return False
    return _are_same_bytes(*text_buffers(text), read_only(firsts))


def group_hashes(columns: Sequence[Column]) -> Array:
    """Return each row's key hash, as a join's shuffle would. A key with nulls gets its own too."""
    hashes, nulls = key_hashes(columns)
    if nulls is not None and len(columns) > 1:
        rows = RowSelection(np.flatnonzero(nulls))
        own = [key_hashes([gather(column, rows)])[0].astype(np.int64) for column in columns]
        hashes[rows.numbers] = key_hashes(list(map(pa.array, own)))[0]
    return hashes


def _is_text(column: Column) -> bool:
    return is_arrow(column) and bool(pa.types.is_large_string(column.type))


def _dense(groups: Groups) -> Codes:
    return Codes(groups.ids, len(groups.first_rows))


def _numbered(codes: Codes) -> Groups:
    values, limit = codes
    if limit > max(_FEW_SLOTS, _SLOTS_PER_ROW * len(values)):
        return _hashed(values)
    slots, ids, first_rows = empty(limit, np.int32), empty(len(values)), empty(len(values))
    slots.fill(-1)
    count = _number(read_only(values), slots, ids, first_rows)
    return Groups(ids, first_rows[:count])


def _hashed(words: Array) -> Groups:
    bits = (3 * len(words) // 2 + 1).bit_length()
    slots, ids, first_rows = empty(2**bits, np.int32), empty(len(words)), empty(len(words))
    slots.fill(-1)
    count = _number_by_hash(read_only(words), slots, 64 - bits, ids, first_rows)
    return Groups(ids, first_rows[:count])


@loop
def _are_same_bytes(offsets: Array, data: Array, firsts: Array) -> bool:
    for row in range(len(firsts)):
        first = firsts[row]
        if first != row:
            own, other = offsets[row], offsets[np.uint64(first)]
            size, differences = offsets[row + 1] - own, np.uint8(0)
            if size != offsets[np.uint64(first + 1)] - other:
                return False
            for i in range(size):
                differences |= data[np.uint64(own + i)] ^ data[np.uint64(other + i)]
            if differences:
                return False
    return True


@loop
def _append_digit(numbers: Array, digits: Array, base: int) -> None:
    for i in range(len(numbers)):
        numbers[i] = numbers[i] * base + digits[i]


@loop
def _number(codes: Array, slots: Array, ids: Array, first_rows: Array) -> int:
    count, last = 0, len(codes) - 1
    for row in range(len(codes)):
        prefetch(slots, codes[min(row + 2 * LOOKAHEAD, last)])
        slot = np.uint64(codes[row])
        if slots[slot] < 0:
            slots[slot] = count
            first_rows[count] = row
            count += 1
        ids[row] = slots[slot]
    return count


@loop
def _slot_of(word: int, shift: int) -> np.uint64:
    mixed = np.uint64(word) * _GOLDEN_RATIO
    return ((mixed ^ (mixed >> np.uint64(32))) * _GOLDEN_RATIO) >> np.uint64(shift)


@loop
def _number_by_hash(words: Array, slots: Array, shift: int, ids: Array, first_rows: Array) -> int:
    """Number the words through a table with linear probing. A slot holds a group's first row."""
    count, mask, last = 0, np.uint64(len(slots) - 1), len(words) - 1
    for row in range(len(words)):
        prefetch(slots, _slot_of(words[min(row + LOOKAHEAD, last)], shift))
        slot = _slot_of(words[row], shift)
        while slots[slot] >= 0 and words[np.uint64(slots[slot])] != words[row]:
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            slots[slot], ids[row], first_rows[count] = row, count, row
            count += 1
        else:
            ids[row] = ids[np.uint64(slots[slot])]
    return count
