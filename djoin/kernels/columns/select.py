"""Selections: finds the numbers of the rows that pass a simple test, in one pass with no branch."""

import numpy as np

from djoin.kernels.compiled import Array, empty, loop, read_only


def rows_within(values: Array, low: float, high: float) -> Array:
    """Return the rows whose value is from ``low`` to ``high``, which are of the values' type."""
    rows = empty(len(values) + 1)
    ends = values.dtype.type(low), values.dtype.type(high)
    return rows[: _select_within(read_only(values), *ends, rows)]


def rows_below(first: Array, second: Array, or_equal: bool) -> Array:
    """Return the rows whose first value is less than their second. Both have one type."""
    rows = empty(len(first) + 1)
    return rows[: _select_below(read_only(first), read_only(second), or_equal, rows)]


def rows_with_flag(codes: Array, flags: Array) -> Array:
    """Return the rows for which ``flags[code]`` is true. The codes are trusted to be in range."""
    rows = empty(len(codes) + 1)
    return rows[: _select_flagged(read_only(codes), read_only(flags.view(np.uint8)), rows)]


def rows_of_runs(starts: Array, lengths: Array) -> Array:
    """Return the rows of some runs of neighbours, one run after another."""
    rows = empty(int(lengths.sum()))
    _list_runs(read_only(starts), read_only(lengths), rows)
    return rows


@loop
def _list_runs(starts: Array, lengths: Array, rows: Array) -> None:
    at = np.int64(0)
    for run in range(len(starts)):
        for i in range(lengths[run]):
            rows[np.uint64(at + i)] = starts[run] + i
        at += lengths[run]


@loop
def _select_within(values: Array, low: float, high: float, rows: Array) -> int:
    count = np.int64(0)
    for i in range(len(values)):
        rows[np.uint64(count)] = i  # Written either way, and kept only if the count moves on.
        count += np.int64((values[i] >= low) & (values[i] <= high))
    return int(count)


@loop
def _select_below(first: Array, second: Array, or_equal: bool, rows: Array) -> int:
    count = np.int64(0)
    for i in range(len(first)):
        rows[np.uint64(count)] = i
        count += np.int64((first[i] < second[i]) | (or_equal & (first[i] == second[i])))
    return int(count)


@loop
def _select_flagged(codes: Array, flags: Array, rows: Array) -> int:
    count = np.int64(0)
    for i in range(len(codes)):
        rows[np.uint64(count)] = i
        count += np.int64(flags[np.uint64(codes[i])])
    return int(count)
