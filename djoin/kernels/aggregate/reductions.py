"""Sums, counts and extremes of a column for each group. All of them skip nulls and NaN.

``ids`` gives each row its group, from 0 to below ``count``.
"""

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, contiguous
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import Array, loop, read_only
from djoin.kernels.keys.normalized_keys import floats, integers, null_mask


def group_sizes(ids: Array, count: int) -> pa.Array:
    """Return each group's number of rows."""
    return group_counts(None, ids, count)


def group_counts(column: Column | None, ids: Array, count: int) -> pa.Array:
    """Return each group's number of values."""
    counts = np.zeros(count, np.int64)
    _count(read_only(ids), None if column is None else _skipped(contiguous(column)), counts)
    return pa.array(counts)


def group_sums(column: Column, ids: Array, count: int, as_floats: bool = False) -> pa.Array:
    """Return each group's sum as 64-bit values. A sum of integers wraps round, as in pandas."""
    column, ids = contiguous(column), read_only(ids)
    skip = _skipped(column) if column.null_count else None
    if as_floats or pa.types.is_floating(column.type):
        sums = np.zeros((count, 2))
        _add_floats(ids, read_only(floats(column)), skip, sums)
        return pa.array(sums[:, 0])
    totals = np.zeros(count, np.int64)
    _add_integers(ids, read_only(integers(column)), skip, totals)
    return pa.array(totals.view(np.uint64) if pa.types.is_unsigned_integer(column.type) else totals)


def group_extremes(column: Column, ids: Array, count: int, highest: bool) -> Column:
    """Return each group's lowest or highest number or time, or null if it has none."""
    column = contiguous(column)
    values = floats(column) if pa.types.is_floating(column.type) else integers(column)
    if column.type == pa.uint64():
        values = values ^ np.int64(-(2**63))
    rows = np.full(count, -1, np.int64)
    _find_extremes(read_only(ids), read_only(values), _skipped(column), highest, rows)
    return gather(column, RowSelection(rows))


def _skipped(column: pa.Array) -> Array | None:
    mask = null_mask(column)
    return None if mask is None else read_only(mask)


@loop
def _count(ids: Array, skip: Array | None, counts: Array) -> None:
    for row in range(len(ids)):
        if skip is None or not skip[row]:
            counts[np.uint64(ids[row])] += 1


@loop
def _add_integers(ids: Array, values: Array, skip: Array | None, totals: Array) -> None:
    for row in range(len(ids)):
        if skip is None or not skip[row]:
            totals[np.uint64(ids[row])] += values[row]


@loop
def _add_floats(ids: Array, values: Array, skip: Array | None, sums: Array) -> None:
    """Add by Kahan's method, as pandas does. A group has its sum, and the error in that so far."""
    for row in range(len(ids)):
        if values[row] != values[row] or (skip is not None and skip[row]):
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
