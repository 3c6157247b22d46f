"""Counts, sums, extremes and ends of one column, over any ranges of its rows. They skip nulls.

Each class prepares the column once, in linear time. A range then takes constant or logarithmic
time, however long it is, and no value outside it can affect its total. ``starts`` and ``stops``
give the ranges, as for slices. Window joins use this.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from djoin.kernels.aggregate.reductions import missing
from djoin.kernels.columns.arrays import Column, contiguous, is_arrow
from djoin.kernels.compiled import Array, empty, loop, read_only
from djoin.kernels.exact.decimals import MOST_DIGITS, words_of_decimals
from djoin.kernels.keys.normalized_keys import floats, integers
from djoin.kernels.temporal.times import HIGHEST, LOWEST

UNITS = pa.decimal128(MOST_DIGITS)  # Holds any integer, duration or decimal as a whole number.
_FAN_BITS = 4
_FAN = 1 << _FAN_BITS  # Each node of a tree stands for this many of the level below.
_LIMB_BITS = 32


class RangeValues:
    """A column, and which of its rows have a value. The other classes start from this."""

    def __init__(self, column: Column) -> None:
        self.column = contiguous(column)
        self.nulls = nulls = missing(self.column) if _may_have_nulls(self.column) else None
        self._rows = None if nulls is None else np.flatnonzero(~nulls)
        self._before = None if nulls is None else _running(~nulls)

    def counts(self, starts: Array, stops: Array) -> Array:
        found: Array = self._rank(stops) - self._rank(starts)
        return found

    def ends(self, starts: Array, stops: Array, last: bool) -> Array:
        """Return the number of each range's first or last row that has a value, or -1."""
        low, high = self._rank(starts), self._rank(stops)
        ranks = np.where(low < high, high - 1 if last else low, -1)
        if self._rows is not None:
            ranks[low < high] = self._rows[ranks[low < high]]
        return ranks

    def _rank(self, rows: Array) -> Array:
        return rows if self._before is None else self._before[rows]


class ExactRangeSums:
    """The sums of integers, durations or decimals, as differences of running totals.

    If those could overflow, each value is cut into *limbs* of 32 bits, which have their own.
    """

    def __init__(self, values: RangeValues) -> None:
        low, high = _words(values)
        largest = max(-int(low.min(initial=0)), int(low.max(initial=0)))
        if high is None and largest * len(low) <= HIGHEST:
            self._totals = [_running(low)]
            return
        words = [low] if high is None else [low.view(np.uint64), high]
        limbs = (limb for word in words for limb in (word & 0xFFFFFFFF, word >> _LIMB_BITS))
        self._totals = [_running(limb.view(np.int64)) for limb in limbs]

    def sums(self, starts: Array, stops: Array) -> Array:
        """Return the sums in the column's smallest unit, as int64 or as Python's integers."""
        parts = [totals[stops] - totals[starts] for totals in self._totals]
        if len(parts) == 1:
            return np.asarray(parts[0])
        return np.asarray(sum(x.astype(object) << _LIMB_BITS * i for i, x in enumerate(parts)))


class FloatRangeSums:
    """The sums of floats, from a tree of partial sums. A running total would lose small values."""

    def __init__(self, values: RangeValues) -> None:
        numbers, nulls = floats(values.column), values.nulls
        levels = [numbers if nulls is None else np.where(nulls, 0.0, numbers)]
        with np.errstate(invalid="ignore", over="ignore"):  # Infinities add up as IEEE says.
            while len(levels[-1]) >= _FAN:
                levels.append(_in_nodes(levels[-1]) @ np.ones(_FAN))
        self._leaves, (self._nodes, self._firsts) = read_only(levels[0]), _flat(levels[1:], float)

    def sums(self, starts: Array, stops: Array) -> Array:
        found = empty(len(starts), np.float64)
        _add(self._leaves, self._nodes, self._firsts, read_only(starts), read_only(stops), found)
        return found


class RangeExtremes:
    """The lowest or the highest values, from a tree in which each node has its best row."""

    def __init__(self, values: RangeValues, highest: bool) -> None:
        words, is_float = _ordered(values), pa.types.is_floating(values.column.type)
        self._values, self._worst = values, -np.inf if is_float else LOWEST
        words = words if highest else -words if is_float else ~words
        if values.nulls is not None:
            words = np.where(values.nulls, self._worst, words)
        self._leaves = read_only(words)
        best, rows = [self._leaves], list[Array]()
        while len(best[-1]) >= _FAN:
            below = _in_nodes(best[-1]).argmax(axis=1)
            below += np.arange(0, len(below) * _FAN, _FAN)
            rows.append(rows[-1][below] if rows else below)
            best.append(best[-1][below])
        (self._nodes, self._firsts), (self._rows, _) = (
            _flat(best[1:], words.dtype),
            _flat(rows, int),
        )

    def rows(self, starts: Array, stops: Array) -> Array:
        """Return the number of a row with each range's extreme, or -1."""
        # A null has the worst value, so the search starts from a row that has a value.
        found = self._values.ends(starts, stops, last=False)
        tree = self._leaves, self._nodes, self._rows, self._firsts, self._worst
        _find_best(*tree, read_only(starts), read_only(stops), found)
        return found


def in_units(column: Column) -> pa.Array:
    """Return integers, Booleans, durations or decimals as ``UNITS``."""
    column = contiguous(column)
    if pa.types.is_decimal(column.type):
        return column.cast(pa.decimal128(MOST_DIGITS, column.type.scale)).view(UNITS)
    return (column if column.type == pa.uint64() else column.cast(pa.int64())).cast(UNITS)


def _may_have_nulls(column: Column) -> bool:
    if not is_arrow(column) or column.null_count:
        return True
    return bool(pa.types.is_floating(column.type) and np.isnan(floats(column).min(initial=0)))


def _words(values: RangeValues) -> tuple[Array, Array | None]:
    """Return each value's lower word, and its upper one if any needs that. A null is 0."""
    column, nulls = values.column, values.nulls
    if not pa.types.is_decimal(column.type) and column.type != pa.uint64():
        return integers(column) if nulls is None else np.where(nulls, 0, integers(column)), None
    words = words_of_decimals(in_units(column)).reshape(-1, 2)
    low, high = (words if nulls is None else np.where(nulls[:, None], 0, words)).T
    return low, None if (high == low >> 63).all() else high


def _ordered(values: RangeValues) -> Array:
    """Return numbers that are ordered as the values are, with any for a null."""
    column = values.column
    if pa.types.is_floating(column.type):
        return floats(column)
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        low, high = _words(values)
        if high is None:
            return low
    return integers(pc.rank(column, tiebreaker="dense"))


def _running(values: Array) -> Array:
    """Return the sum of the values before each row, and then that of all."""
    totals = empty(len(values) + 1)
    totals[0] = 0
    np.cumsum(values, out=totals[1:])
    return totals


def _in_nodes(level: Array) -> Array:
    """Return a row for each node of the next level. A last few values that fill none have none."""
    return level[: len(level) // _FAN * _FAN].reshape(-1, _FAN)


def _flat(levels: list[Array], dtype: DTypeLike) -> tuple[Array, Array]:
    """Return the levels above the leaves as one array, and where each starts in it."""
    firsts = np.cumsum([0, *map(len, levels)])
    return read_only(np.concatenate([np.empty(0, dtype), *levels])), read_only(firsts)


@loop
def _whole_nodes(start: int, stop: int) -> tuple[int, int]:
    """Return the part of a range that whole nodes of the next level cover, or else its end."""
    low, high = (start + _FAN - 1) >> _FAN_BITS << _FAN_BITS, stop >> _FAN_BITS << _FAN_BITS
    return (low, high) if low < high else (stop, stop)


@loop
def _add(
    leaves: Array, nodes: Array, firsts: Array, starts: Array, stops: Array, sums: Array
) -> None:
    for i in range(len(starts)):
        start, stop, total, level = starts[i], stops[i], 0.0, 0
        while start < stop:
            values, first = (nodes, firsts[level - 1]) if level else (leaves, 0)
            low, high = _whole_nodes(start, stop)
            for at in range(first + start, first + low):
                total += values[np.uint64(at)]
            for at in range(first + high, first + stop):
                total += values[np.uint64(at)]
            start, stop, level = low >> _FAN_BITS, high >> _FAN_BITS, level + 1
        sums[i] = total


@loop
def _find_best(
    leaves: Array,
    nodes: Array,
    rows: Array,
    firsts: Array,
    worst: float,
    starts: Array,
    stops: Array,
    found: Array,
) -> None:
    for i in range(len(starts)):
        start, stop, best, level = starts[i], stops[i], worst, 0
        while start < stop:
            words, first = (nodes, firsts[level - 1]) if level else (leaves, 0)
            low, high = _whole_nodes(start, stop)
            place = -1
            for begin, end in ((start, low), (high, stop)):
                for at in range(first + begin, first + end):
                    word = words[np.uint64(at)]
                    place, best = at if word > best else place, max(best, word)
            if place >= 0:
                found[i] = rows[place] if level else place
            start, stop, level = low >> _FAN_BITS, high >> _FAN_BITS, level + 1
