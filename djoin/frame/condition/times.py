"""The rules for times in a condition: which kinds go together, and what the calendar shows."""

import datetime as dt
import operator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from djoin.frame.condition.values import DAY, POINTS_IN_TIME, TIMES, UNKNOWN, Quantity, Quoted
from djoin.kernels.compiled import Array
from djoin.kernels.exact.numbers import as_rationals
from djoin.kernels.exact.rationals import BinaryFunction, Rationals

_ONE_DAY = Rationals.of_values([DAY])
_CLOCK_PARTS = ("hour", "minute", "second")
PANDAS_NAMES = {"dayofweek": "day_of_week", "weekday": "day_of_week", "dayofyear": "day_of_year"}


def time_in(text: Quoted, beside: Quantity) -> Any:
    """Return the time or the duration that text stands for beside values of a kind."""
    match beside.kind:
        case "time of day":
            return dt.time.fromisoformat(text)
        case "date":
            return dt.datetime.fromisoformat(text)
        case "duration" if text.duration is not None:
            return text.duration
        case "zoned time" if text.time.tz is None:
            return text.time.tz_localize(beside.zone)
        case _:
            return text.time


def on_one_scale(left: Quantity, right: Quantity) -> tuple[Quantity, Quantity]:
    """Return two values with a date as its midnight: in the other's zone, if that has one."""
    if left.kind == "date" and right.kind in ("naive time", "zoned time"):
        return _midnights(left, right.zone), right
    if right.kind == "date" and left.kind in ("naive time", "zoned time"):
        return left, _midnights(right, left.zone)
    return left, right


def result_kind(func: BinaryFunction, left: str, right: str) -> str:
    """Return the kind that arithmetic on two kinds gives, or raise TypeError."""
    is_sum, is_division = func in (operator.add, operator.sub), func is not operator.mul
    if left == right == "number":
        return left
    if func is operator.sub and left == right in TIMES:
        return "duration"
    if is_sum and right == "duration" and left != "number":
        return left
    if func is operator.add and left == "duration" and right in TIMES:
        return right
    if not is_sum and func is not operator.pow:
        if (left, right) == ("duration", "number") and func in (operator.mul, operator.truediv):
            return left
        if (left, right) == ("number", "duration") and not is_division:
            return right
        if left == right == "duration" and is_division:
            return left if func is operator.mod else "number"
    raise TypeError(f"no such arithmetic is defined for {left} and {right}")


def part_of(name: str, value: Quantity) -> Quantity:
    """Return what ``.dt`` gives under a name, such as ``year``."""
    seconds, kind = as_rationals(value.numbers), value.kind
    if value is UNKNOWN:
        return UNKNOWN
    if kind == "duration" and name in ("days", "total_seconds"):
        return Quantity("number", seconds // _ONE_DAY if name == "days" else seconds)
    is_clock_part = kind == "time of day" and name in _CLOCK_PARTS
    if not (is_clock_part or kind in POINTS_IN_TIME) or name in ("days", "total_seconds"):
        raise TypeError(f"a {kind} has no {name}")
    if value.zone is not None:
        utc = _whole_seconds(seconds)
        local = _index(utc).tz_localize(dt.UTC).tz_convert(value.zone).tz_localize(None)
        seconds = seconds + Rationals(local.asi8 - utc)
    if name == "time":
        return Quantity("time of day", seconds % _ONE_DAY)
    if name in ("date", "normalize"):
        days = Quantity("date", seconds // _ONE_DAY * _ONE_DAY)
        return days if name == "date" else _midnights(days, value.zone)
    parts = getattr(_index(_whole_seconds(seconds)), PANDAS_NAMES.get(name, name)).to_numpy(
        np.int64
    )
    return Quantity("number", Rationals(parts, 1, seconds.nulls))


def _midnights(dates: Quantity, zone: dt.tzinfo | None) -> Quantity:
    if zone is None:
        return replace(dates, kind="naive time")
    # Where the clocks change at midnight, a day starts with its first instant.
    seconds = as_rationals(dates.numbers)
    local = _whole_seconds(seconds)
    earlier = np.ones(len(local), bool)
    utc = _index(local).tz_localize(zone, ambiguous=earlier, nonexistent="shift_forward")
    return Quantity("zoned time", seconds + Rationals(utc.as_unit("s").asi8 - local), zone)


def _whole_seconds(seconds: Rationals) -> Array:
    return seconds.floor().numerators.astype(np.int64)


def _index(seconds: Array) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(seconds.view("datetime64[s]"))
