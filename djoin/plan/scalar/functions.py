"""The table of scalar functions, with what the planner may assume about each.

A call carries its own implementation: pandas' for Dask code, and an exact one in a condition. The
rules here on failures and nulls are those of pandas'.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Dtype, arrow_type, nullable
from djoin.plan.scalar.decimals import cannot_overflow, is_on_decimals
from djoin.plan.scalar.expressions import ColumnRef, Expression, FunctionCall


def _names(text: str, prefix: str = "") -> tuple[str, ...]:
    return tuple(prefix + name for name in text.split())


COMPARISONS = _names("< <= > >= == != between isin")
TEXT_TESTS = _names("contains startswith endswith match fullmatch", "str.")
TEXT_METHODS = (*TEXT_TESTS, *_names("lower upper strip lstrip rstrip slice len", "str."))
_TIME_NUMBERS = _names(
    "year quarter month day dayofweek weekday dayofyear hour minute second", "dt."
)
TIME_PARTS = (*_TIME_NUMBERS, *_names("days date time normalize total_seconds", "dt."))
APPROXIMATE = _names(
    "sqrt exp expm1 log log10 log1p sin cos tan sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh arctan2"
)
_MIRRORED = MappingProxyType({"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="})


@dataclass(frozen=True)
class Bound:
    """A test of one column against a literal: ``<``, ``<=``, ``>``, ``>=`` or ``==``."""

    ref: ColumnRef
    operator: str
    value: Any


@dataclass(frozen=True)
class ScalarFunction:
    """The facts about one function.

    ``cannot_fail`` says whether a call works for all values of its types, if it works for any. Only
    such a call may be moved. ``bounds`` gives those that a true result puts on a column. One that
    is ``widened_by_nulls`` gives NumPy integers, or floats if any row is null.
    """

    cannot_fail: Callable[[FunctionCall], bool] = lambda call: False
    bounds: Callable[[FunctionCall], list[Bound]] = lambda call: []
    widened_by_nulls: bool = False


def bounds_of(predicate: Expression) -> list[Bound]:
    """Return the bounds that a predicate puts on a column."""
    if not isinstance(predicate, FunctionCall):
        return []
    return FUNCTIONS[predicate.function].bounds(predicate)


def value_kind(dtype: Dtype) -> str:
    """Return ``bool``, ``number``, ``text``, ``time``, ``category``, ``arrow`` or ``other``.

    ``arrow`` is a flat ``ArrowDtype``, such as a decimal or a date, whose arithmetic can fail.
    """
    type_ = arrow_type(dtype)
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if type_ is None or pa.types.is_nested(type_) or pa.types.is_dictionary(type_):
        return "other"
    if pa.types.is_boolean(type_):
        return "bool"
    if isinstance(dtype, pd.ArrowDtype):
        is_flat = not (isinstance(type_, pa.BaseExtensionType) or pa.types.is_null(type_))
        return "text" if type_ == pa.large_string() else "arrow" if is_flat else "other"
    if isinstance(dtype, pd.StringDtype):
        return "text"
    return "number" if dtype.kind in "iuf" else "time" if dtype.kind in "mM" else "other"


def _kinds(call: FunctionCall) -> set[str]:
    return {value_kind(x.dtype) for x in call.children}


def _is_plain(call: FunctionCall) -> bool:
    return not any(isinstance(x.dtype, pd.ArrowDtype) for x in call.children)


def _is_numeric(call: FunctionCall) -> bool:
    return _kinds(call) <= {"number", "bool"} and _is_plain(call)


def _has_room(call: FunctionCall) -> bool:
    return _is_numeric(call) or cannot_overflow(call)


def _is_text(call: FunctionCall) -> bool:
    return _kinds(call) == {"text"}


def _is_one_text(call: FunctionCall) -> bool:
    return _is_text(call) and len(call.children) == 1


def _are_ordered(call: FunctionCall) -> bool:
    kinds, one_dtype = _kinds(call), all(x.dtype == call.children[0].dtype for x in call.children)
    one_kind = len(kinds) == 1 and (_is_plain(call) or _is_text(call))
    are_numbers = _is_numeric(call) or is_on_decimals(call)
    return (one_dtype or one_kind or are_numbers) and not kinds & {"other", "category"}


def _are_comparable(call: FunctionCall) -> bool:
    return len(call.children) == 1 if _kinds(call) == {"category"} else _are_ordered(call)


def _is_by_positive_number(call: FunctionCall) -> bool:
    """Whether the last operand is above 0. Otherwise integers may become floats, or fail."""
    return _is_numeric(call) and isinstance(call.args[-1], int | float) and call.args[-1] > 0


def _keeps_dtype(call: FunctionCall) -> bool:
    values = [x for x in (call.args[0], call.args[-1]) if isinstance(x, Expression)]
    same = all(x.dtype == call.dtype for x in values)
    return same and not _kinds(call) & {"other", "category"}


def _is_widening(call: FunctionCall) -> bool:
    """Whether the result's numeric dtype has a value for each of the operand's."""
    wide, narrow = call.dtype, call.args[0].dtype
    is_number = value_kind(wide) in ("number", "bool") and not isinstance(wide, pd.ArrowDtype)
    if not (is_number and _is_numeric(call)):
        return False
    has_nulls_if_needed = nullable(wide) == wide or nullable(narrow) != narrow
    narrow, wide = (getattr(dtype, "numpy_dtype", dtype) for dtype in (narrow, wide))
    return bool(has_nulls_if_needed and np.can_cast(narrow, wide))


def _bound_of_comparison(call: FunctionCall) -> list[Bound]:
    operator, (first, second) = call.function, call.args
    if isinstance(second, ColumnRef):
        operator, first, second = _MIRRORED[operator], second, first
    is_bound = isinstance(first, ColumnRef) and not isinstance(second, Expression)
    return [Bound(first, operator, second)] if is_bound else []


def _bounds_of_between(call: FunctionCall) -> list[Bound]:
    ref, low, high = call.args[:3]
    is_bound = isinstance(ref, ColumnRef) and len(call.children) == 1
    return [Bound(ref, ">=", low), Bound(ref, "<=", high)] if is_bound else []


# A "chain" is several operators in a row, and "truth" takes a value as true, false or null.
_ONLY_IN_CONDITIONS = (*APPROXIMATE, *TIME_PARTS, "not in", *_names("floor ceil round chain truth"))

FUNCTIONS: Mapping[str, ScalarFunction] = MappingProxyType(
    {
        name: function
        for names, function in (
            (_ONLY_IN_CONDITIONS, ScalarFunction()),
            (_names("< <= > >="), ScalarFunction(_are_ordered, _bound_of_comparison)),
            (["=="], ScalarFunction(_are_comparable, _bound_of_comparison)),
            (["between"], ScalarFunction(_are_ordered, _bounds_of_between)),
            (["!=", "isin"], ScalarFunction(_are_comparable)),
            (["isna", "notna"], ScalarFunction(lambda call: True)),
            (_names("& | ^ ~"), ScalarFunction(lambda call: _kinds(call) == {"bool"})),
            (["+"], ScalarFunction(lambda call: _is_text(call) or _has_room(call))),
            (_names("- * abs"), ScalarFunction(_has_room)),
            (["/"], ScalarFunction(_is_numeric)),
            (_names("// % **"), ScalarFunction(_is_by_positive_number)),
            (_names("where mask fillna"), ScalarFunction(_keeps_dtype)),
            (["astype"], ScalarFunction(_is_widening)),
            (TEXT_METHODS, ScalarFunction(_is_one_text)),
            (["str.len"], ScalarFunction(_is_one_text, widened_by_nulls=True)),
            (
                ["str.__getitem__"],
                ScalarFunction(lambda call: _is_text(call) and isinstance(call.args[-1], slice)),
            ),
            (
                _TIME_NUMBERS,
                ScalarFunction(lambda x: _kinds(x) <= {"time", "arrow"}, widened_by_nulls=True),
            ),
            (["comparable"], ScalarFunction()),  # A join's key, in the form that it is matched in.
        )
        for name in names
    }
)
