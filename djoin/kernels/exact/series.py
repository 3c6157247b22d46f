"""Exact comparisons of pandas' Series of numbers, with pandas' own dtypes and rules for nulls."""

import math
import operator
from collections.abc import Sequence
from decimal import Decimal
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Dtype, arrow_type, from_pandas, nullable, objects
from djoin.kernels.columns.loose import EXACT_IN_FLOAT
from djoin.kernels.columns.printed import as_printed
from djoin.kernels.columns.values import is_null, plain
from djoin.kernels.exact.numbers import Floats, Numbers, NumberSet, compare, nulls_of, numbers_of
from djoin.kernels.exact.rationals import BinaryFunction, Rationals
from djoin.kernels.keys.domains import kind_of_type
from djoin.kernels.keys.normalized_keys import decoded

TESTS = MappingProxyType(
    {
        "<": operator.lt,
        "<=": operator.le,
        ">": operator.gt,
        ">=": operator.ge,
        "==": operator.eq,
        "!=": operator.ne,
    }
)
# The sorts of number that pandas compares wrongly, or not at all. A large one may pass 2**53.
_FLOATS, _INTEGERS = ("float", "large float", "float32"), ("integer", "large integer", "int32")
_ROUNDED = (
    *({"decimal", other} for other in ("decimal", *_INTEGERS, *_FLOATS)),
    *({"object", other} for other in ("decimal", "object", *_FLOATS)),
    {"large integer", "large float"},
    {"large integer", "float32"},
    {"int32", "float32"},  # Arrow casts the integers to float32, and raises past 2**24.
)


def pandas_rounds(first: Any, others: Sequence[Any]) -> bool:
    """Whether pandas may round a number to compare a Series or a literal with some others."""
    if (ours := _sort_of(first)) is None:
        return False
    if isinstance(others, np.ndarray) and others.dtype.kind in "iuf":  # Its ends say it all.
        present = others[~np.isnan(others)]
        others = [present.min(), present.max()] if len(present) else []
    theirs = {_sort_of(other) for other in others if not is_null(other)}
    return None not in theirs and any({ours, other} in _ROUNDED for other in theirs)


def compare_series(test: BinaryFunction, dtype: Dtype, left: Any, right: Any) -> pd.Series:
    """Compare two Series of numbers or objects, or one and a number. The result has ``dtype``."""
    series = [x for x in (left, right) if isinstance(x, pd.Series)]
    if any(x.dtype == object for x in series):
        flags = test(_printed(left), _printed(right)).to_numpy(bool)
        nulls = np.logical_or.reduce([x.isna().to_numpy() for x in series])
    else:
        pair = _numbers(left), _numbers(right)
        flags, nulls = compare(test, *pair), nulls_of(*pair)
    if nulls is None:
        values = flags
    elif nullable(dtype) == dtype:
        values = pd.arrays.BooleanArray(flags, np.broadcast_to(nulls, len(flags)).copy())
    else:
        values = np.where(nulls, test is operator.ne, flags)
    names = {x.name for x in series}
    return pd.Series(values, series[0].index, dtype, names.pop() if len(names) == 1 else None)


def is_in_series(values: pd.Series, listed: Sequence[Any]) -> pd.Series:
    """Return what ``Series.isin`` does, for numbers that are compared exactly."""
    found = values.isin([x for x in listed if is_null(x)])
    wanted = [plain(as_printed(x)) for x in listed if not is_null(x)]
    if values.dtype == object:
        return found | _printed(values).isin(objects(wanted))
    numbers = _numbers(values)
    flags = NumberSet(wanted).contains(numbers)
    return found | (flags if numbers.nulls is None else flags & ~numbers.nulls)


def _sort_of(operand: Any) -> str | None:
    if not isinstance(operand, pd.Series):
        value = plain(operand)
        if isinstance(value, int | float):
            sort = "integer" if isinstance(value, int) else "float"
            return f"large {sort}" if EXACT_IN_FLOAT <= abs(value) < math.inf else sort
        return "decimal" if isinstance(value, Decimal) else None
    if operand.dtype == object:
        return "object"
    if (type_ := arrow_type(operand.dtype)) is None or kind_of_type(type_) != "number":
        return None
    is_long = pa.types.is_integer(type_) and type_.bit_width == 64
    if pa.types.is_decimal(type_) or (is_long and isinstance(operand.dtype, pd.ArrowDtype)):
        return "decimal"  # Arrow casts both sides to one type, which may hold neither.
    if pa.types.is_floating(type_):
        return "float32" if type_.bit_width == 32 else "large float"
    return "large integer" if is_long else "int32" if type_.bit_width == 32 else "integer"


def _numbers(operand: Any) -> Numbers:
    if isinstance(operand, pd.Series):
        return numbers_of(decoded(from_pandas(operand)))
    if isinstance(operand, float | np.floating):
        return Floats(np.array([operand], np.float64), is_narrow=isinstance(operand, np.float32))
    value = None if is_null(operand) else plain(operand)
    return Rationals.of_values([value], is_decimal=isinstance(value, Decimal))


def _printed(operand: Any) -> Any:
    """Return a Series as objects, or a number, with each float as the Decimal that it prints as."""
    if not isinstance(operand, pd.Series):
        return as_printed(operand)
    if operand.dtype == object and pd.api.types.infer_dtype(operand) == "string":
        return operand
    values = objects([None if is_null(x) else plain(as_printed(x)) for x in operand.array])
    return pd.Series(values, operand.index, object, operand.name)
