"""Numbers the groups of rows that have equal values in some columns.

Each column is first turned into *codes*: small integers that are equal where its values are. Null
and NaN share one code. The codes of several columns are then combined as the digits of a number.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, contiguous
from djoin.kernels.columns.gather import RowSelection, gather, gather_numbers
from djoin.kernels.compiled import Array, empty, fixed_values, loop, read_only

# An array with a slot for each possible code is quicker than a hash table, if it stays this small.
_FEW_SLOTS, _SLOTS_PER_ROW = 2**16, 8
_ROWS_PER_GROUP = 32  # Groups that are larger than this are unlikely to settle any text.


class Codes(NamedTuple):
    """An integer for each row, from 0 to below ``limit``."""

    values: Array
    limit: int


class Groups(NamedTuple):
    """Each row's group, numbered in order of appearance, and the first row of each group."""

    ids: Array
    first_rows: Array


def codes_of(column: Column) -> Codes:
    """Return the codes of an Arrow column."""
    column = contiguous(column)
    if pa.types.is_floating(column.type):  # Adding 0.0 turns -0.0 into 0.0.
        column = pc.if_else(pc.is_nan(column), None, pc.add(column, pa.scalar(0, column.type)))
    if pa.types.is_signed_integer(column.type) and len(column) and not column.null_count:
        values = fixed_values(column.cast(pa.int64()), np.int64)
        low, high = int(values.min()), int(values.max())
        if _fits_slots(high - low, len(values)):
            return Codes(values - low, high - low + 1)
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return Codes(fixed_values(encoded.indices, np.int32), len(encoded.dictionary))


def groups_of(columns: Iterable[Codes], length: int) -> Groups:
    """Return the groups of ``length`` rows that are equal in all of these codes."""
    digits, limit = empty(length), 1
    digits.fill(0)
    for codes in columns:
        if limit * codes.limit >= 2**63:
            digits, firsts = _numbered(Codes(digits, limit))
            limit = len(firsts)
        _append_digit(digits, read_only(codes.values), codes.limit)
        limit *= max(1, codes.limit)
    return _numbered(Codes(digits, limit))


def groups_by_values(columns: Sequence[Column], length: int) -> Groups:
    """Return the groups of rows that are equal in all of these Arrow columns.

    Text is slow to hash, and often follows from another key, as a name does from an id. So it is
    first compared with that of each group's first row, and hashed only if it differs.
    """
    texts = [contiguous(x) for x in columns if pa.types.is_large_string(x.type)]
    others = [codes_of(x) for x in columns if not pa.types.is_large_string(x.type)]
    groups = groups_of(others, length)
    if texts and len(groups.first_rows) * _ROWS_PER_GROUP > length:
        firsts = gather_numbers(groups.first_rows, groups.ids)
        later = np.flatnonzero(firsts != np.arange(length))
        rows = RowSelection(later), RowSelection(firsts[later])
        texts = [x for x in texts if not gather(x, rows[0]).equals(gather(x, rows[1]))]
    known = Codes(groups.ids, len(groups.first_rows))
    return groups_of([known, *map(codes_of, texts)], length) if texts else groups


def _fits_slots(limit: int, length: int) -> bool:
    return limit <= max(_FEW_SLOTS, _SLOTS_PER_ROW * length)


def _numbered(codes: Codes) -> Groups:
    values, limit = codes
    if not _fits_slots(limit, len(values)):
        values, limit = codes_of(pa.array(values))
    slots, ids, first_rows = empty(limit, np.int32), empty(len(values)), empty(len(values))
    slots.fill(-1)
    count = _number(read_only(values), slots, ids, first_rows)
    return Groups(ids, first_rows[:count])


@loop
def _append_digit(numbers: Array, digits: Array, base: int) -> None:
    for i in range(len(numbers)):
        numbers[i] = numbers[i] * base + digits[i]


@loop
def _number(codes: Array, slots: Array, ids: Array, first_rows: Array) -> int:
    count = 0
    for row in range(len(codes)):
        slot = np.uint64(codes[row])
        if slots[slot] < 0:
            slots[slot] = count
            first_rows[count] = row
            count += 1
        ids[row] = slots[slot]
    return count
