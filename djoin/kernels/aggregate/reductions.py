"""Counts, sums, moments, extremes and ends of a column for each group. They skip nulls and NaN.

``ids`` gives each row its group, from 0 to below ``count``.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, contiguous, is_arrow
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import LOOKAHEAD, Array, empty, loop, prefetch, read_only
from djoin.kernels.keys.normalized_keys import floats, integers, null_mask


def group_sizes(ids: Array, count: int) -> pa.Array:
    """Return each group's number of rows."""
    return group_counts(None, ids, count)


def group_counts(column: Column | None, ids: Array, count: int) -> pa.Array:
    """Return each group's number of values."""
    counts = np.zeros(count, np.int64)
    _count(read_only(ids), None if column is None else missing(column), counts)
    return pa.array(counts)


def group_sums(
    column: Column, ids: Array, count: int, as_floats: bool = False, skips_nan: bool = True
) -> pa.Array:
    """Return each group's sum as 64-bit values. A sum of integers wraps round, as in pandas.

    A partial sum is NaN if it met both infinities. Only without ``skips_nan`` does that count.
    """
    column, ids = contiguous(column), read_only(ids)
    skip = missing(column) if column.null_count else None
    if as_floats or pa.types.is_floating(column.type):
        sums, totals = empty(2 * count, np.float64).reshape(count, 2), empty(count, np.float64)
        sums.fill(0)
        _add_floats(ids, read_only(floats(column)), skip, skips_nan, sums)
        totals[:] = sums[:, 0]
        return pa.array(totals)
    totals = np.zeros(count, np.int64)
    _add_integers(ids, read_only(integers(column)), skip, totals)
    if pa.types.is_duration(column.type):
        return pa.array(totals).view(column.type)
    return pa.array(totals.view(np.uint64) if pa.types.is_unsigned_integer(column.type) else totals)


def group_moments(columns: Sequence[Column], ids: Array, count: int) -> list[pa.Array]:
    """Return each group's count, mean and sum of squared deviations, as floats.

    ``columns`` is either one column of numbers, or three like the result, to be merged.
    """
    arrays = [floats(contiguous(column)) for column in columns]
    if len(arrays) == 1:
        counts, skip = np.ones(len(ids)), missing(columns[0])
        arrays = [counts if skip is None else counts - skip, arrays[0], np.zeros(len(ids))]
    moments = np.zeros((count, 3))
    counts, means, squares = map(read_only, arrays)
    _add_moments(read_only(ids), counts, means, squares, moments)
    return [pa.array(moments[:, i]) for i in range(3)]


def group_ends(column: Column, ids: Array, count: int, last: bool, skips_nulls: bool) -> Column:
    """Return each group's first or last value, or null if it has none."""
    rows = np.full(count, -1, np.int64)
    _find_ends(read_only(ids), missing(column) if skips_nulls else None, last, rows)
    return gather(column, RowSelection(rows))


def group_extremes(column: Column, ids: Array, count: int, highest: bool) -> Column:
    """Return each group's lowest or highest value, or null if it has none."""
    column = contiguous(column)
    if pa.types.is_primitive(column.type):
        values = floats(column) if pa.types.is_floating(column.type) else integers(column)
    else:
        values = integers(pc.rank(column, tiebreaker="dense"))
    if column.type == pa.uint64():
        values = values ^ np.int64(-(2**63))
    rows = np.full(count, -1, np.int64)
    _find_extremes(read_only(ids), read_only(values), missing(column), highest, rows)
    return gather(column, RowSelection(rows))


def missing(column: Column) -> Array | None:
    """Return a mask of any column's nulls and NaN. It may be None if there are none."""
    mask = null_mask(contiguous(column)) if is_arrow(column) else np.asarray(pd.isna(column))
    return None if mask is None else read_only(mask)


@loop
def _group_ahead(ids: Array, row: int) -> int:
    """Return the group of a later row, whose total is to be prefetched."""
    return ids[np.uint64(min(row + 2 * LOOKAHEAD, len(ids) - 1))]  # type: ignore[no-any-return]


@loop
def _count(ids: Array, skip: Array | None, counts: Array) -> None:
    for row in range(len(ids)):
        prefetch(counts, _group_ahead(ids, row))
        if skip is None or not skip[row]:
            counts[np.uint64(ids[row])] += 1


@loop
def _add_integers(ids: Array, values: Array, skip: Array | None, totals: Array) -> None:
    for row in range(len(ids)):
        prefetch(totals, _group_ahead(ids, row))
        if skip is None or not skip[row]:
            totals[np.uint64(ids[row])] += values[row]


@loop
def _add_floats(
    ids: Array, values: Array, skip: Array | None, skips_nan: bool, sums: Array
) -> None:
    """Add by Kahan's method, as pandas does. A group has its sum, and the error in that so far."""
    for row in range(len(ids)):
        prefetch(sums, 2 * _group_ahead(ids, row))
        if (skips_nan and values[row] != values[row]) or (skip is not None and skip[row]):
            continue
        group = np.uint64(ids[row])
        corrected = values[row] - sums[group, 1]
        total = sums[group, 0] + corrected
        error = (total - sums[group, 0]) - corrected
        sums[group, 0] = total
        sums[group, 1] = error if np.isfinite(error) else 0.0


@loop
def _find_extremes(
    ids: Array, values: Array, skip: Array | None, highest: bool, rows: Array
) -> None:
    for row in range(len(ids)):
        if skip is None or not skip[row]:
            best = rows[np.uint64(ids[row])]
            if best < 0 or (values[row] > values[best] if highest else values[row] < values[best]):
                rows[np.uint64(ids[row])] = row


@loop
def _add_moments(ids: Array, counts: Array, means: Array, squares: Array, moments: Array) -> None:
    """Merge by Chan's method, which for single values is Welford's, as in pandas."""
    for row in range(len(ids)):
        if counts[row] > 0:
            group = np.uint64(ids[row])
            total, step = moments[group, 0] + counts[row], means[row] - moments[group, 1]
            share = step * (counts[row] / total)
            moments[group, 2] += squares[row] + share * moments[group, 0] * step
            moments[group, 1] += share
            moments[group, 0] = total


@loop
def _find_ends(ids: Array, skip: Array | None, last: bool, rows: Array) -> None:
    for row in range(len(ids)):
        if (skip is None or not skip[row]) and (last or rows[np.uint64(ids[row])] < 0):
            rows[np.uint64(ids[row])] = row
