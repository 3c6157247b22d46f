"""The times of a time join, of any types, on one exact scale."""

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
from djoin.kernels.columns.values import NULL
from djoin.kernels.compiled import Array, frozen
from djoin.kernels.keys.domains import kind_of_type, ticks_per_second
from djoin.kernels.keys.normalized_keys import decoded, floats, integers, null_mask, ordered_bits

LOWEST, HIGHEST = -(2**63), 2**63 - 1
_NANOSECONDS = 10**9


@dataclass(frozen=True)
class Times:
    """``values`` are int64 or float64 where that is exact, and otherwise Python's own."""

    values: Array  # Of the rows that have one.
    rows: Array | None  # Those rows, or None for all.
    length: int
    of_day: bool = False

    @property
    def numbers(self) -> Array:
        return np.arange(self.length) if self.rows is None else self.rows

    def spread(self, values: Array, missing: int) -> Array:
        """From one value per row that has a time to one per row."""
        if self.rows is None:
            return values
        full = np.full(self.length, missing, values.dtype)
        full[self.rows] = values
        return full


@dataclass(frozen=True)
class Scale:
    form: Literal["integer", "float", "ticks", "object"]
    per_second: int = _NANOSECONDS  # Ticks. For dates, per day.
    dates: bool = False

    @staticmethod
    def of(types: Sequence[pa.DataType | None]) -> "Scale":
        kinds = set(map(kind_of_type, types))
        if kinds & {None, "text", "bytes"} or any(map(pa.types.is_decimal, types)):
            return Scale("object")
        if kinds == {"number"}:
            return Scale("float" if any(map(pa.types.is_floating, types)) else "integer")
        if kinds == {"time of day"}:
            return Scale("ticks")
        return Scale("ticks", max(map(ticks_per_second, types)), kinds == {"date"})

    def times(self, column: Column) -> Times:
        column, length = decoded(column), len(column)
        if not is_arrow(column) or (self.form == "object" and not pa.types.is_time(column.type)):
            found = plain_values(column)
            rows = np.flatnonzero([value is not NULL for value in found])
            values = [found[row] for row in rows.tolist()]
            if values and all(type(v) is dt.time and v.tzinfo is None for v in values):
                return Times(np.array(list(map(_since_midnight, values))), rows, length, True)
            if values or self.form == "object":
                return Times(objects(list(map(_exact, values))), rows, length)
            column = pa.nulls(length)  # An all-null side, which has no type of its own.
        nulls = null_mask(column)
        present = None if nulls is None else np.flatnonzero(~nulls)
        column = column if present is None else column.take(present)
        return Times(self._numbers(column), present, length, pa.types.is_time(column.type))

    def _numbers(self, column: pa.Array) -> Array:
        if not len(column):
            return np.empty(0, np.float64 if self.form == "float" else np.int64)
        if pa.types.is_floating(column.type):
            return floats(column)
        values, factor = integers(column), 1
        if pa.types.is_temporal(column.type):
            factor = self.per_second // ticks_per_second(column.type)
        if column.type == pa.uint64() and values.min() < 0:
            return values.view(np.uint64).astype(object)
        most = 2**53 if self.form == "float" else HIGHEST // factor
        if most < HIGHEST and not -most <= values.min() <= values.max() <= most:
            return np.asarray(values.astype(object) * factor)
        return floats(column) if self.form == "float" else values * factor if factor > 1 else values

    def length_of(self, tolerance: Any, times: Times) -> Any:
        """A tolerance in the units of these times' differences."""
        if isinstance(tolerance, dt.timedelta) and (self.form == "ticks" or times.of_day):
            span = pd.Timedelta(tolerance)
            ticks = int(span.asm8.view("i8")) * self.per_second
            return (
                ticks // ticks_per_second(pa.duration(span.unit)) // (86_400 if self.dates else 1)
            )
        if self.form == "integer" and math.isfinite(tolerance):
            return math.floor(tolerance)
        return float(tolerance) if self.form == "float" else _exact(tolerance)


class Line:
    """Turns times into int64 words that keep their order among the held times."""

    def __init__(self, held: Sequence[Times], by_rank: bool) -> None:
        values = [times.values.astype(object) for times in held] if by_rank else []
        self._marks = np.unique(np.concatenate(values)) if by_rank else None

    def words(self, times: Times) -> Array:
        values = times.values
        if self._marks is None:
            return frozen(ordered_bits(frozen(values)) if values.dtype.kind == "f" else values)
        values = values.astype(object)
        ranks = np.searchsorted(self._marks, values) + np.searchsorted(self._marks, values, "right")
        return frozen(ranks)


def need_ranks(*times: Times) -> bool:
    return any(found.values.dtype == object for found in times)


def gaps(later: Array, earlier: Array) -> Array:
    """The exact differences. Those of int64 values need all 64 bits."""
    with np.errstate(invalid="ignore"):
        found: Array = later - earlier
    if found.dtype == np.int64:
        return found.view(np.uint64)
    return np.where(later == earlier, 0, found) if found.dtype.kind == "f" else found


def _since_midnight(time: dt.time) -> int:
    return (
        (time.hour * 60 + time.minute) * 60 + time.second
    ) * _NANOSECONDS + time.microsecond * 1000


def _exact(value: Any) -> Any:
    """A Decimal rounds its differences, and has none with a float."""
    if isinstance(value, Decimal):
        return Fraction(value) if value.is_finite() else float(value)
    return value
