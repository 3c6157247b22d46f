"""Converts the time columns of a temporal join, whatever their types, so that they compare exactly.

There are two steps. ``TimeScale`` converts each column to ``TimeColumn`` in a unit that both sides
share, in which differences can be taken. ``TimeEncoder`` then encodes those as words, which the
searches compare.
"""

import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, is_arrow, objects, plain_values
from djoin.kernels.columns.loose import as_integers
from djoin.kernels.columns.printed import as_printed
from djoin.kernels.columns.values import NULL
from djoin.kernels.compiled import Array, read_only
from djoin.kernels.keys.domains import kind_of_type, ticks_per_second
from djoin.kernels.keys.normalized_keys import decoded, floats, integers, null_mask, ordered_bits

LOWEST, HIGHEST = -(2**63), 2**63 - 1  # The range of a word.
_NANOSECONDS_PER_SECOND = 10**9


@dataclass(frozen=True)
class TimeColumn:
    """The times of one column in the unit of a ``TimeScale``, without its nulls.

    ``values`` are int64 or float64 where that is exact, and otherwise Python objects.
    """

    values: Array  # One for each row whose time isn't null.
    rows: Array | None  # The numbers of those rows, or None for all rows.
    length: int  # The number of rows, with the null ones.
    of_day: bool = False  # Whether these are times of day, which have no date.

    @property
    def numbers(self) -> Array:
        """The row number of each value."""
        return np.arange(self.length) if self.rows is None else self.rows

    def spread(self, values: Array, missing: int) -> Array:
        """Expand an array with one entry per time to one per row, with ``missing`` for nulls."""
        if self.rows is None:
            return values
        full = np.full(self.length, missing, values.dtype)
        full[self.rows] = values
        return full


@dataclass(frozen=True)
class TimeScale:
    """The representation and unit that all the time columns of one join are converted to.

    Temporal types become ticks of the finest unit among them, and times of day nanoseconds. Numbers
    become integers, or floats if any column is a float. Decimals, text and unknown types stay
    objects.
    """

    form: Literal["integer", "float", "ticks", "object"]
    per_second: int = _NANOSECONDS_PER_SECOND  # Ticks per second, or per day for dates.
    dates: bool = False

    @staticmethod
    def of(types: Sequence[pa.DataType | None]) -> "TimeScale":
        """Return the scale for columns of these types. None stands for an unknown type."""
        kinds = set(map(kind_of_type, types))
        if kinds & {None, "text", "bytes", "UUID"} or any(map(pa.types.is_decimal, types)):
            return TimeScale("object")
        if kinds == {"number"}:
            return TimeScale("float" if any(map(pa.types.is_floating, types)) else "integer")
        if kinds == {"time of day"}:
            return TimeScale("ticks")
        return TimeScale("ticks", max(map(ticks_per_second, types)), kinds == {"date"})

    def times(self, column: Column) -> TimeColumn:
        """Convert a time column to this scale."""
        column, length = decoded(column), len(column)
        if not is_arrow(column) or (self.form == "object" and not pa.types.is_time(column.type)):
            found = plain_values(column)
            rows = np.flatnonzero([value is not NULL for value in found])
            values = [found[row] for row in rows.tolist()]
            if values and all(type(v) is dt.time and v.tzinfo is None for v in values):
                return TimeColumn(
                    np.array(list(map(_nanoseconds_since_midnight, values))), rows, length, True
                )
            if values or self.form == "object":
                return TimeColumn(objects(list(map(_exact, values))), rows, length)
            column = pa.nulls(length)  # An all-null side, which has no type of its own.
        nulls = null_mask(column)
        present = None if nulls is None else np.flatnonzero(~nulls)
        column = column if present is None else column.take(present)
        return TimeColumn(self._numbers(column), present, length, pa.types.is_time(column.type))

    def _numbers(self, column: pa.Array) -> Array:
        """Convert a column with no nulls to int64 or float64 if exact, else to Python integers."""
        if not len(column):
            return np.empty(0, np.float64 if self.form == "float" else np.int64)
        if pa.types.is_floating(column.type) and self.form == "float":
            return floats(column)
        values, factor = integers(column := as_integers(column)), 1
        if pa.types.is_temporal(column.type):
            factor = self.per_second // ticks_per_second(column.type)
        if column.type == pa.uint64() and values.min() < 0:
            return values.view(np.uint64).astype(object)
        largest_exact = 2**53 if self.form == "float" else HIGHEST // factor
        if (
            largest_exact < HIGHEST
            and not -largest_exact <= values.min() <= values.max() <= largest_exact
        ):
            return np.asarray(values.astype(object) * factor)
        return floats(column) if self.form == "float" else values * factor if factor > 1 else values

    def length_of(self, tolerance: Any, times: TimeColumn) -> Any:
        """Convert an as-of join's tolerance to the unit of the ``gaps`` between these times."""
        if isinstance(tolerance, dt.timedelta) and (self.form == "ticks" or times.of_day):
            duration = pd.Timedelta(tolerance)
            ticks = int(duration.asm8.view("i8")) * self.per_second
            return (
                ticks
                // ticks_per_second(pa.duration(duration.unit))
                // (86_400 if self.dates else 1)
            )
        if self.form == "integer" and math.isfinite(tolerance):
            return math.floor(tolerance)
        return float(tolerance) if self.form == "float" else _exact(tolerance)


class TimeEncoder:
    """Encodes times as words that compare with the build side's words as the times do.

    An int64 is its own word, and a float64 gives its ordered bits. Python objects fit no word, so
    with ``by_rank`` a time is encoded by its rank among the build side's distinct times: those get
    the odd numbers, and any other time gets the even number between its neighbours.
    """

    def __init__(self, build: Sequence[TimeColumn], by_rank: bool) -> None:
        values = [times.values.astype(object) for times in build] if by_rank else []
        self._build_times = np.unique(np.concatenate(values)) if by_rank else None

    def words(self, times: TimeColumn) -> Array:
        values = times.values
        if self._build_times is None:
            return read_only(
                ordered_bits(read_only(values)) if values.dtype.kind == "f" else values
            )
        values = values.astype(object)
        ranks = np.searchsorted(self._build_times, values) + np.searchsorted(
            self._build_times, values, "right"
        )
        return read_only(ranks)


def need_ranks(*times: TimeColumn) -> bool:
    """Return whether any of these times are Python objects, which must be encoded by rank."""
    return any(column.values.dtype == object for column in times)


def gaps(later: Array, earlier: Array) -> Array:
    """Return ``later - earlier``, where no ``later`` is below its ``earlier``.

    The difference of two int64 values needs all 64 bits, so it is a uint64. Equal infinities differ
    by 0.
    """
    with np.errstate(invalid="ignore"):
        differences: Array = later - earlier
    if differences.dtype == np.int64:
        return differences.view(np.uint64)
    return (
        np.where(later == earlier, 0, differences) if differences.dtype.kind == "f" else differences
    )


def _nanoseconds_since_midnight(time: dt.time) -> int:
    return (
        (time.hour * 60 + time.minute) * 60 + time.second
    ) * _NANOSECONDS_PER_SECOND + time.microsecond * 1000


def _exact(value: Any) -> Any:
    """Return a finite Decimal or float as the Fraction that it prints as, and all else as it is.

    Both would round their differences, and can't be subtracted from each other.
    """
    if isinstance(value, Decimal | float):
        return float(value) if abs(value) == math.inf else Fraction(as_printed(value))
    return value
