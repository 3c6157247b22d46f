"""Selections: finds the numbers of the rows that pass a simple test, with no branch."""

import numpy as np

from djoin.kernels.compiled import Array, count_ones, empty, load_word, loop, read_only
from djoin.kernels.lanes import LANES, store_set_lanes


def rows_where(flags: Array) -> Array:
    """Return the rows whose flag is set. Each flag is a byte that is 0 or 1."""
    rows = empty(len(flags) + LANES)
    return rows[: _list_flagged(read_only(flags.view(np.uint8)), rows)]


def rows_within(values: Array, low: float, high: float) -> Array:
    """Return the rows whose value is from ``low`` to ``high``, which are of the values' type."""
    flags = empty(len(values), np.uint8)
    _flag_within(read_only(values), values.dtype.type(low), values.dtype.type(high), flags)
    return rows_where(flags)


def rows_below(first: Array, second: Array, or_equal: bool) -> Array:
    """Return the rows whose first value is less than their second. Both have one type."""
    return rows_where((np.less_equal if or_equal else np.less)(first, second))


def rows_with_flag(codes: Array, flags: Array) -> Array:
    """Return the rows for which ``flags[code]`` is true. The codes are trusted to be in range."""
    own = empty(len(codes), np.uint8)
    _look_up_flags(read_only(codes), read_only(flags.view(np.uint8)), own)
    return rows_where(own)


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
def _list_flagged(flags: Array, rows: Array) -> int:
    count, whole = np.int64(0), len(flags) & -LANES
    for first in range(0, whole, LANES):
        # The product gathers each byte's lowest bit in its highest byte.
        byte = np.int64(load_word(flags, first) * np.uint64(0x0102040810204080) >> np.uint64(56))
        store_set_lanes(rows, count, first, byte)
        count += count_ones(byte)
    for i in range(whole, len(flags)):
        rows[np.uint64(count)] = i  # Written either way, and kept only if the count moves on.
        count += flags[i]
    return int(count)


@loop
def _flag_within(values: Array, low: float, high: float, flags: Array) -> None:
    for i in range(len(values)):
        flags[i] = (values[i] >= low) & (values[i] <= high)


@loop
def _look_up_flags(codes: Array, flags: Array, own: Array) -> None:
    for i in range(len(codes)):
        own[i] = flags[np.uint64(codes[i])]
