"""The arithmetic of a text condition, on numbers, times and durations, and its ``fillna``."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from djoin.frame.condition import times
from djoin.frame.condition.operands import (
    as_truth,
    holds_text,
    read_beside,
    types_in,
    unquoted,
)
from djoin.frame.condition.text_order import spellings_in
from djoin.frame.condition.values import (
    UNKNOWN,
    Quantity,
    Quoted,
    Stored,
    Truth,
    Value,
    is_text,
    kind_in,
    text_as_times,
    typed,
)
from djoin.kernels.exact import numbers
from djoin.kernels.exact.rationals import BinaryFunction
from djoin.storage.text.times import ISO_TIMES, Spelling


def calculate(func: BinaryFunction, left: Value, right: Value) -> Value:
    """Return a sum, a product or the like. Text beside a time is a duration, or a time."""
    for ours, theirs in ((left, right), (right, left)):
        if isinstance(ours, Stored) and ours.is_period and type(theirs) is int:
            return ours.with_values(func(*(ours.series if x is ours else x for x in (left, right))))
    left, right = typed(left), typed(right)
    texts = [x for x in (left, right) if holds_text(x) and not _is_duration(x)]
    if func is operator.add and len(texts) == 2:
        return _concatenated(left, right)
    if texts and "number" in map(kind_in, (left, right)):
        raise TypeError("text isn't a number")
    left, right = (typed(x.duration) if _is_duration(x) else x for x in (left, right))
    left, right = (text_as_times(x) if _is_column_of_text(x) else x for x in (left, right))
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    left, right = read_beside(right, left), read_beside(left, right)
    if not (isinstance(left, Quantity) and isinstance(right, Quantity)):
        raise TypeError(f"no such arithmetic is defined for {kind_in(left)} and {kind_in(right)}")
    left, right = times.on_one_scale(left, right)
    kind = times.result_kind(func, left.kind, right.kind)
    zone = (left.zone or right.zone) if kind == "zoned time" else None
    return Quantity(kind, numbers.calculate(func, left.numbers, right.numbers), zone)


def signed(func: Any, value: Value) -> Value:
    """Apply ``-``, ``+`` or ``abs``."""
    found = typed(value.duration if _is_duration(value) else value)
    if kind_in(found) not in ("number", "duration") and found is not UNKNOWN:
        raise TypeError(f"{kind_in(found)} has no sign")
    is_unchanged = func is operator.pos or found is UNKNOWN
    return found if is_unchanged else replace(found, numbers=func(found.numbers))


def filled(value: Value, other: Value) -> Value:
    """Return a value with another in place of its nulls."""
    if _is_boolean(value) and _is_boolean(other):
        truth, given = as_truth(value), as_truth(other)
        nulls = truth.nulls
        return Truth(truth.true | (nulls & given.true), truth.false | (nulls & given.false))
    is_ordered = isinstance(value, Stored) and value.is_ordered_category
    left, right = value if is_ordered else typed(value), other if is_ordered else typed(other)
    if left is UNKNOWN or right is UNKNOWN:
        return other if left is UNKNOWN else value
    left, right = read_beside(right, left), read_beside(left, right)
    if left is UNKNOWN or right is UNKNOWN:
        return right if left is UNKNOWN else left
    if isinstance(left, Stored) and not isinstance(right, Quantity):
        given = right.series if isinstance(right, Stored) else unquoted(right)
        return left.with_values(left.series.fillna(given))
    if isinstance(left, Quantity) and isinstance(right, Quantity):
        left, right = times.on_one_scale(left, right)
    if kind_in(left) != kind_in(right) or not isinstance(left, Quantity):
        raise TypeError(f"it fills {kind_in(left)} with {kind_in(right)}")
    return replace(left, numbers=numbers.filled(left.numbers, right.numbers))


def _is_boolean(value: Value) -> bool:
    if isinstance(value, Stored):
        return types_in(value) == {bool}
    return isinstance(value, Truth | bool | np.bool_)


def _is_column_of_text(value: Value) -> bool:
    return isinstance(value, Stored) and is_text(value.column)


def _is_duration(value: Value) -> bool:
    """Whether a value is a literal such as '5min'. Digits alone are text, as in ``code + '5'``."""
    return isinstance(value, Quoted) and value.duration is not None and not value.isdecimal()


def _concatenated(left: Value, right: Value) -> Value:
    """Join two texts end to end. Raise if a sum of a time and a duration was probably meant."""
    if isinstance(left, Quoted) and isinstance(right, Quoted):
        return Quoted(left + right)
    arrays = [
        x.column if isinstance(x, Stored) else pa.array([x], pa.large_string())
        for x in (left, right)
    ]
    stored = left if isinstance(left, Stored) else right
    for ours, theirs in (arrays, arrays[::-1]) if stored.origin != "declared" else ():
        counts = pc.match_substring_regex(theirs, r"^[-+]?P?T?\d").fill_null(False).to_numpy(False)
        if counts.any():
            is_time = np.isin(spellings_in(ours), (*ISO_TIMES, Spelling.OTHER_DATE))
            if (is_time & counts).any():
                raise TypeError(
                    "it adds text to a time. Write a duration such as '5min' or '30D', or read a "
                    "column of them as timedelta64[us]"
                )
    parts = [
        x if isinstance(side, Stored) else x[0]
        for x, side in zip(arrays, (left, right), strict=True)
    ]
    return replace(
        stored, column=pc.binary_join_element_wise(*parts, pa.scalar("", pa.large_string()))
    )
