"""Exact sums, means and extremes of Arrow decimals of up to 38 digits, for each group.

``ids`` gives each row its group, from 0 to below ``count``. Nulls are skipped.
"""

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, contiguous
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import Array, empty, fixed_values, loop, read_only
from djoin.kernels.exact.decimals import (
    MOST_DIGITS,
    decimals_of_units,
    too_many_digits,
    words_of_decimals,
)
from djoin.kernels.exact.rationals import Rationals
from djoin.kernels.keys.normalized_keys import null_mask

_UPPER_LIMIT, _LOWER_LIMIT = map(np.uint64, divmod(10**MOST_DIGITS, 2**64))


def decimal_sums(column: Column, ids: Array, count: int) -> pa.Array:
    """Return each group's sum, with 38 digits. Raise OverflowError if one needs more."""
    column = contiguous(column)
    totals, words = np.zeros((count, 3), np.uint64), empty(2 * count, np.uint64)
    _add(read_only(ids), words_of_decimals(column), _skipped(column), totals)
    if not _narrow(totals, words):
        raise too_many_digits("sum", column.type.scale)
    type_ = pa.decimal128(MOST_DIGITS, column.type.scale)
    return pa.Array.from_buffers(type_, count, [None, pa.py_buffer(words)])


def decimal_extremes(column: Column, ids: Array, count: int, highest: bool) -> Column:
    """Return each group's lowest or highest value, or null if it has none."""
    column, rows = contiguous(column), np.full(count, -1, np.int64)
    _find_extremes(read_only(ids), words_of_decimals(column), _skipped(column), highest, rows)
    return gather(column, RowSelection(rows))


def decimal_means(sums: Column, counts: Column, type_: pa.DataType) -> pa.Array:
    """Return each sum over its count, or null for a count of 0, in the summed column's type.

    A half is rounded away from zero, as in pandas.
    """
    units = Rationals.of_column(contiguous(sums)).numerators
    counted = fixed_values(contiguous(counts).cast(pa.int64()), np.int64)
    divisors = np.maximum(counted, 1).astype(units.dtype)
    floors, rests = units // divisors, units % divisors
    means = floors + ((2 * rests > divisors) | ((2 * rests == divisors) & (units > 0)))
    return decimals_of_units(means, counted == 0, type_)


def _skipped(column: pa.Array) -> Array | None:
    mask = null_mask(column)
    return None if mask is None else read_only(mask)


@loop
def _add(ids: Array, words: Array, skip: Array | None, totals: Array) -> None:
    """Add in three words, the lowest first, which no number of rows can overflow."""
    for row in range(len(ids)):
        if skip is None or not skip[row]:
            group, upper = np.uint64(ids[row]), words[2 * row + 1]
            low = totals[group, 0] + np.uint64(words[2 * row])
            # An upper word of 38 digits is far from int64's ends, so it has room for the carry.
            upper += np.int64(low < totals[group, 0])
            middle = totals[group, 1] + np.uint64(upper)
            totals[group, 2] += np.uint64((upper >> 63) + np.int64(middle < totals[group, 1]))
            totals[group, 0], totals[group, 1] = low, middle


@loop
def _narrow(totals: Array, words: Array) -> bool:
    """Copy each total's two lower words. Return whether they all have at most 38 digits."""
    for group in range(len(totals)):
        low, middle, top = totals[group, 0], totals[group, 1], np.int64(totals[group, 2])
        words[2 * group], words[2 * group + 1] = low, middle
        if top != np.int64(middle) >> 63:
            return False
        if top:
            low, middle = ~low + np.uint64(1), ~middle + np.uint64(low == 0)
        if middle > _UPPER_LIMIT or (middle == _UPPER_LIMIT and low >= _LOWER_LIMIT):
            return False
    return True


@loop
def _find_extremes(
    ids: Array, words: Array, skip: Array | None, highest: bool, rows: Array
) -> None:
    for row in range(len(ids)):
        if skip is None or not skip[row]:
            best = rows[np.uint64(ids[row])]
            if best < 0 or _is_above(words, row, best) == highest:
                rows[np.uint64(ids[row])] = row


@loop
def _is_above(words: Array, row: int, other: int) -> bool:
    if words[2 * row + 1] != words[2 * other + 1]:
        return bool(words[2 * row + 1] > words[2 * other + 1])
    return bool(np.uint64(words[2 * row]) > np.uint64(words[2 * other]))
