"""The values that the parts of a text condition give, for a block of pairs.

Numbers and times become a ``Quantity`` once something calculates with them or compares them. A
value with one row stands for a constant.
"""

from __future__ import annotations

import datetime as dt
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.frame.expr.origins import TextOrigin
from djoin.frame.schema.batch import as_series
from djoin.kernels.columns.arrays import (
    Column,
    Dtype,
    from_pandas,
    has_unknown_categories,
    is_arrow,
    nullable,
    plain_values,
)
from djoin.kernels.columns.values import NULL, kind_of, plain
from djoin.kernels.compiled import Array
from djoin.kernels.exact.numbers import Floats, Numbers, numbers_of
from djoin.kernels.exact.rationals import Rationals
from djoin.kernels.keys.domains import key_type, kind_of_type, ticks_per_second
from djoin.kernels.keys.normalized_keys import decoded, integers, null_mask
from djoin.storage.text.times import as_times
from djoin.storage.text.types import TEXT

OBJECTS = "objects"
DAY = 86_400  # In seconds.
POINTS_IN_TIME = ("date", "naive time", "zoned time")
TIMES = (*POINTS_IN_TIME, "time of day")
_MEASURABLE = ("number", "duration", *TIMES)


class KindError(TypeError):
    """The error for operands of the wrong kinds. Its text follows the part that has them."""


@dataclass(frozen=True)
class Truth:
    """SQL's three truth values, as masks. A row that is in neither is null."""

    true: Array
    false: Array

    @staticmethod
    def of(flags: Array, nulls: Array | None = None) -> Truth:
        return Truth(flags, ~flags) if nulls is None else Truth(flags & ~nulls, ~(flags | nulls))

    def __and__(self, other: Truth) -> Truth:
        return Truth(self.true & other.true, self.false | other.false)

    def __or__(self, other: Truth) -> Truth:
        return Truth(self.true | other.true, self.false & other.false)

    def __invert__(self) -> Truth:
        return Truth(self.false, self.true)

    @property
    def nulls(self) -> Array:
        return ~(self.true | self.false)


@dataclass(frozen=True)
class Quantity:
    """Numbers, or times and durations in seconds. A point in time counts from 1970."""

    kind: str
    numbers: Numbers
    zone: dt.tzinfo | None = None


UNKNOWN = Quantity("null", Rationals.of_values([None]))  # Only nulls, and no type to go by.
NO_TRUTH = Truth(np.zeros(1, bool), np.zeros(1, bool))


@dataclass(frozen=True)
class Stored:
    """A column in its own type: an input's, or the text that a method gave."""

    column: Column
    dtype: Dtype
    name: Any  # As its file has it, since errors advise options for reading that.
    origin: TextOrigin = "other"

    @property
    def is_ordered_category(self) -> bool:
        return isinstance(self.dtype, pd.CategoricalDtype) and bool(self.dtype.ordered)

    @property
    def is_period(self) -> bool:
        """Whether the values are pandas' periods, which only pandas can calculate with."""
        return isinstance(self.dtype, pd.PeriodDtype)

    @cached_property
    def series(self) -> pd.Series:
        """The values for pandas to work on. It compares categoricals only if they are alike."""
        found, dtype = as_series(self.column, self.dtype), self.dtype
        if not isinstance(dtype, pd.CategoricalDtype) or dtype.ordered:
            return found
        known = object if has_unknown_categories(dtype) else nullable(dtype.categories.dtype)
        return found.astype(known)

    @cached_property
    def typed(self) -> Value:
        """The values as a quantity if they are numbers or times, and otherwise as they are."""
        if self.is_period:
            return self
        column = decoded(self.column)
        if not is_arrow(column):
            return _from_objects(self, plain_values(column))
        if pa.types.is_null(column.type):
            return UNKNOWN
        if kind_of_type(column.type) in _MEASURABLE:
            return _from_arrow(column, _zone_of(self.dtype))
        return Stored(column, TEXT, self.name, self.origin) if is_text(column) else self

    def with_values(self, series: pd.Series) -> Stored:
        return Stored(from_pandas(series), series.dtype, self.name, self.origin)


class Quoted(str):
    """Text that the condition itself holds, which may stand for a time or a duration."""

    @cached_property
    def time(self) -> pd.Timestamp:
        """The time that the text spells. It is kept, so that 'now' is one instant."""
        is_ambiguous = re.match(r"\s*\d\d?[-/.]\d\d?[-/.]", self)  # Day or month first?
        if is_ambiguous or (found := pd.Timestamp(str(self))) is pd.NaT:
            raise ValueError(f"{self!r} isn't a time like 2024-01-31 08:00")
        return found

    @cached_property
    def duration(self) -> pd.Timedelta | None:
        try:
            found = pd.Timedelta(str(self))
        except ValueError:
            return None
        return None if found is pd.NaT else found


# Anything else is a literal: ``Quoted`` text, a number, a time or another of Python's values.
Value: TypeAlias = Any


def typed(value: Value) -> Value:
    """Return a value as a quantity if it is numbers or times, and otherwise as it is."""
    if isinstance(value, Stored):
        return value.typed
    if isinstance(value, Truth):
        return Quantity("number", Rationals(value.true.astype(np.int64), 1, value.nulls))
    if isinstance(value, Quantity) or kind_of(plain(value)) not in _MEASURABLE:
        return value
    return quantity_of([value], is_decimal=False)


def kind_in(value: Value) -> str:
    """Return the kind of a value that ``typed`` gave, or ``OBJECTS`` if only its rows can tell."""
    if isinstance(value, Quantity):
        return value.kind
    if isinstance(value, Stored):
        return kind_of_type(key_type(value.dtype)) or OBJECTS
    return kind_of(value)


def is_text(column: Column) -> bool:
    return is_arrow(column) and bool(pa.types.is_large_string(column.type))


def text_as_times(text: Stored) -> Quantity:
    """Read text as ISO 8601 times, or raise. Those with an offset are in UTC."""
    coded = text.column.dictionary_encode()  # A row's text comes again in each of its pairs.
    times = as_times(coded.dictionary, text.name)
    if pa.types.is_null(times.type):
        return UNKNOWN
    found = _from_arrow(decoded(times).take(coded.indices), dt.UTC)
    are_dates = pc.max(pc.binary_length(coded.dictionary)).as_py() == len("2024-01-31")
    return Quantity("date", found.numbers) if are_dates and found.kind == "naive time" else found


def quantity_of(values: Sequence[Any], is_decimal: bool) -> Quantity:
    """Return Python's numbers or times, all of one kind, with None for null."""
    first = next(value for value in values if value is not None)
    kind, amounts = kind_of(plain(first)), [None if x is None else amount_of(x) for x in values]
    if kind == "number" and not is_decimal and first in (np.inf, -np.inf):
        return Quantity(kind, Floats(np.array(amounts, np.float64)))
    zone = first.tzinfo if kind == "zoned time" else None
    return Quantity(kind, Rationals.of_values(amounts, is_decimal or kind != "number"), zone)


def amount_of(value: Any) -> Any:
    """Return a number as it is, and a time or a duration in seconds."""
    value = value if isinstance(value, np.floating) else plain(value)
    if isinstance(value, numbers.Real | Decimal):
        return value
    if isinstance(value, dt.time) and value.tzinfo is None:
        value = dt.datetime.combine(dt.date(1970, 1, 1), value)
    if not isinstance(value, dt.date | dt.timedelta):
        raise TypeError(f"{value!r} has no order")
    time = pd.Timedelta(value) if isinstance(value, dt.timedelta) else pd.Timestamp(value)
    return Fraction(int(time.asm8.view(np.int64)), ticks_per_second(pa.duration(time.unit)))


def _from_arrow(column: pa.Array, zone: dt.tzinfo | None) -> Quantity:
    kind = str(kind_of_type(column.type))
    if kind == "number":
        return Quantity(kind, numbers_of(column))
    nulls, ticks, per_unit = null_mask(column), integers(column), ticks_per_second(column.type)
    ticks = ticks if nulls is None else np.where(nulls, 0, ticks)
    if kind == "date":
        ticks, per_unit = ticks // per_unit * DAY, 1
    seconds = Rationals(ticks, per_unit, nulls, is_decimal=True)
    return Quantity(kind, seconds, zone if kind == "zoned time" else None)


def _from_objects(stored: Stored, values: Sequence[Any]) -> Value:
    kinds = sorted({kind_of(value) for value in values if value is not NULL})
    if len(kinds) > 1:
        raise KindError(f"reads column {stored.name!r}, which holds {kinds[0]} and {kinds[1]}")
    with_none = [None if value is NULL else value for value in values]
    if not kinds:
        return UNKNOWN
    if kinds[0] in _MEASURABLE:
        return quantity_of(with_none, is_decimal=True)
    try:
        text = pa.array(with_none, pa.large_string()) if kinds == ["text"] else None
    except UnicodeEncodeError:  # Half of a surrogate pair, which only Python's own text can hold.
        text = None
    return stored if text is None else Stored(text, TEXT, stored.name, stored.origin)


def _zone_of(dtype: Dtype) -> dt.tzinfo | None:
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
    zone: dt.tzinfo | None = None
    if kind_of_type(key_type(dtype)) == "zoned time":
        zone = pd.Series(dtype=dtype).dt.tz
    return zone
