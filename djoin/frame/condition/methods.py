"""The exact implementations of the scalar functions that a text condition may call by name."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from djoin.frame.condition.arithmetic import filled, signed
from djoin.frame.condition.comparisons import Listed, compare, compare_all
from djoin.frame.condition.operands import nulls_in
from djoin.frame.condition.times import PANDAS_NAMES, part_of
from djoin.frame.condition.values import (
    NO_TRUTH,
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
from djoin.kernels.compiled import Array
from djoin.kernels.exact import numbers
from djoin.kernels.exact.numbers import Numbers
from djoin.plan.describe import counted
from djoin.plan.scalar.functions import APPROXIMATE, TEXT_METHODS, TEXT_TESTS, TIME_PARTS


def _on_numbers(func: Callable[..., Numbers], *values: Value) -> Quantity:
    found = list(map(typed, values))
    if any(x is UNKNOWN for x in found):
        return UNKNOWN
    for kind in set(map(kind_in, found)) - {"number"}:
        raise TypeError(f"{kind} isn't a number")
    return Quantity("number", func(*(x.numbers for x in found)))


def _approximate(name: str, *operands: Numbers) -> Numbers:
    func = getattr(np, name)
    if len(operands) != func.nin:  # NumPy would write its result into one more.
        raise TypeError(f"{name} takes {counted(func.nin, 'number')}")
    return numbers.approximate(func, *operands)


def _ceil(values: Numbers) -> Numbers:
    return -numbers.floor(-values)


def _round(value: Value, places: Any = 0) -> Quantity:
    if not isinstance(places, int | np.integer):
        raise TypeError("round takes a number of decimal places")
    return _on_numbers(partial(numbers.rounded, places=int(places)), value)


def _is_null(value: Value) -> Truth:
    return Truth.of(nulls_in(value))


def _is_not_null(value: Value) -> Truth:
    return ~_is_null(value)


def _between(value: Value, low: Value, high: Value) -> Truth:
    return compare_all((operator.le, operator.le), low, value, high)


def _time_part(name: str, value: Value) -> Value:
    found = typed(value)
    if isinstance(found, Stored) and found.is_period:
        parts = getattr(found.series.dt, PANDAS_NAMES.get(name, name))
        return found.with_values(parts.astype("Int64").mask(found.series.isna()))
    if isinstance(found, Stored) and is_text(found.column):
        found = text_as_times(found)
    if not isinstance(found, Quantity):
        raise TypeError(f"{kind_in(found)} has no {name}")
    return part_of(name, found)


def _text_method(name: str, value: Value, *args: Any, **options: Any) -> Value:
    """Call one of pandas' ``.str`` methods. A test of a null is null, unless ``na=`` says."""
    if value is UNKNOWN:
        return NO_TRUTH if name in TEXT_TESTS else UNKNOWN
    if not isinstance(value, Stored):
        raise TypeError(f"only a column of text has .{name}")
    found = getattr(value.series.str, name.removeprefix("str."))(
        *map(_as_argument, args), **options
    )
    if name not in TEXT_TESTS:
        return value.with_values(found)
    flags: Array = found.to_numpy(bool, na_value=False)
    return Truth.of(flags, None if "na" in options else nulls_in(value))


def _as_argument(literal: Any) -> Any:
    if isinstance(literal, Listed):
        return tuple(map(_as_argument, literal.values))
    if isinstance(literal, Stored | Quantity | Truth):
        raise TypeError("only a literal can be its argument")
    return str(literal) if isinstance(literal, Quoted) else literal


PLAIN_FUNCTIONS: Mapping[str, Callable[..., Value]] = MappingProxyType(
    {
        "abs": partial(signed, abs),
        "floor": partial(_on_numbers, numbers.floor),
        "ceil": partial(_on_numbers, _ceil),
        **{x: partial(_on_numbers, partial(_approximate, x)) for x in APPROXIMATE},
    }
)
METHODS: Mapping[str, Callable[..., Value]] = MappingProxyType(
    {
        "isna": _is_null,
        "notna": _is_not_null,
        "abs": PLAIN_FUNCTIONS["abs"],
        "round": _round,
        "fillna": filled,
        "isin": partial(compare, operator.contains),
        "between": _between,
        **{name: partial(_text_method, name) for name in TEXT_METHODS},
        **{name: partial(_time_part, name.removeprefix("dt.")) for name in TIME_PARTS},
    }
)
