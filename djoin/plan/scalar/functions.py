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
_UFUNCS = tuple(f"np.{x.__name__}" for x in vars(np).values() if isinstance(x, np.ufunc))
_MORE_TEXT_METHODS = _names(
    "cat replace removeprefix removesuffix zfill pad ljust rjust center title capitalize swapcase "
    "casefold count find rfind get isalnum isalpha isdigit isspace islower isupper isnumeric",
    "str.",
)
_MORE_TIME_PARTS = _names(
    "days seconds microseconds nanoseconds microsecond nanosecond day_of_week day_of_year "
    "days_in_month daysinmonth is_leap_year is_month_start is_month_end is_quarter_start "
    "is_quarter_end is_year_start is_year_end total_seconds",
    "dt.",
)
_TIME_METHODS = _names(
    "date time normalize floor ceil round strftime day_name month_name tz_convert tz_localize "
    "as_unit",
    "dt.",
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
    such a call may be moved. One that may fail is still of use if it ``is_row_wise``: if no value
    changes its dtype or another row's result. ``bounds`` gives those that a true result puts on a
    column.
    """

    cannot_fail: Callable[[FunctionCall], bool] = lambda call: False
    is_row_wise: Callable[[FunctionCall], bool] = lambda call: False
    bounds: Callable[[FunctionCall], list[Bound]] = lambda call: []


def bounds_of(predicate: Expression) -> list[Bound]:
    """Return the bounds that a predicate puts on a column."""
    if not isinstance(predicate, FunctionCall) or predicate.parameters:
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


def _always(call: FunctionCall) -> bool:
    return True


def _is_flat(call: FunctionCall) -> bool:
    return not _kinds(call) & {"other", "category"}


def _is_time(call: FunctionCall) -> bool:
    return _kinds(call) <= {"time", "arrow"}


def _is_logic(call: FunctionCall) -> bool:
    """Whether pandas can join these Booleans. A masked one refuses Arrow's nulls."""
    families = {type(x.dtype) for x in call.children}
    return _kinds(call) == {"bool"} and not families >= {pd.BooleanDtype, pd.ArrowDtype}


def _divides_safely(call: FunctionCall) -> bool:
    """Whether the last operand is above 0, or float64 comes out. A zero makes that of others."""
    by_positive = isinstance(call.args[-1], int | float) and call.args[-1] > 0
    return _is_numeric(call) and (by_positive or call.dtype in (np.float64, pd.Float64Dtype()))


def _holds(dtype: Dtype, value: Any) -> bool:
    """Whether putting an expression's values or a literal into a column leaves its dtype."""
    if isinstance(value, Expression):
        is_number = isinstance(value.dtype, np.dtype) and value.dtype.kind in "iuf"
        return bool(value.dtype == dtype or (dtype == np.float64 and is_number))
    return True  # A trial shows that.


def _keeps_dtype(call: FunctionCall) -> bool:
    """Whether ``where``, ``mask`` or ``fillna`` puts in only values that the column can hold."""
    column = call.args[0]
    return _is_flat(call) and call.dtype == column.dtype and _holds(call.dtype, call.args[-1])


def _clips_in_its_dtype(call: FunctionCall) -> bool:
    """Whether each bound is a value of the column's dtype, which any other would change."""

    def fits(bound: Any) -> bool:
        if bound is None or isinstance(bound, Expression):
            return bound is None or bool(bound.dtype == call.dtype)
        try:
            return bool(
                pd.Series([bound], dtype=call.dtype).mask([True], bound).dtype == call.dtype
            )
        except (TypeError, ValueError, ArithmeticError):
            return False

    return _is_flat(call) and call.args[0].dtype == call.dtype and all(map(fits, call.args[1:]))


def _converts_each_alone(call: FunctionCall) -> bool:
    """Whether ``astype`` is row-wise. Times lose their clock as text if all are at midnight."""
    is_text = pd.api.types.is_string_dtype(call.dtype) and call.dtype != object
    source = getattr(call.args[0].dtype, "categories", call.args[0]).dtype
    is_known = call.dtype == object or value_kind(call.dtype) != "other"
    return is_known and not (is_text and source.kind in "mM" and value_kind(source) == "time")


def _infers_nothing(call: FunctionCall) -> bool:
    """Whether a time's method is row-wise. It can infer summer time from the order of the rows."""
    options = [
        x
        for own in getattr(call.implementation, "args", ())
        if isinstance(own, dict)
        for x in own.values()
    ]
    return _is_time(call) and not any(
        isinstance(x, str) and x == "infer" for x in (*call.args, *options)
    )


def _is_safe_cast(call: FunctionCall) -> bool:
    """Whether the result's dtype has a value for each of the operand's: as text, or as a number."""
    wide, narrow = call.dtype, call.args[0].dtype
    if wide == narrow or (value_kind(wide) == "text" and (_is_text(call) or _is_numeric(call))):
        return True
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
_ONLY_IN_CONDITIONS = (*APPROXIMATE, "not in", *_names("floor ceil chain truth"))
# A join's key in the form that it is matched in, and the number of true flags in a row.
_DJOINS_OWN = _names("comparable count")

FUNCTIONS: Mapping[str, ScalarFunction] = MappingProxyType(
    {
        name: function
        for names, function in (
            ((*_ONLY_IN_CONDITIONS, *_DJOINS_OWN), ScalarFunction()),
            (_names("< <= > >="), ScalarFunction(_are_ordered, _always, _bound_of_comparison)),
            (["=="], ScalarFunction(_are_comparable, _always, _bound_of_comparison)),
            (["between"], ScalarFunction(_are_ordered, _always, _bounds_of_between)),
            (["!=", "isin"], ScalarFunction(_are_comparable, _always)),
            (["isna", "notna"], ScalarFunction(_always)),
            (_names("& | ^ ~"), ScalarFunction(_is_logic, _is_flat)),
            (["+"], ScalarFunction(lambda call: _is_text(call) or _has_room(call), _is_flat)),
            (_names("- * abs"), ScalarFunction(_has_room, _is_flat)),
            (_names("/ round"), ScalarFunction(_is_numeric, _is_flat)),
            (_names("// %"), ScalarFunction(_divides_safely)),
            (["**"], ScalarFunction(_divides_safely, _is_numeric)),
            # With a ``fill_value``.
            (_names("add radd sub rsub mul rmul div truediv"), ScalarFunction(_is_numeric)),
            (_UFUNCS, ScalarFunction(_is_numeric)),
            (_names("where mask fillna"), ScalarFunction(_keeps_dtype)),
            (
                ["clip"],
                ScalarFunction(
                    lambda x: _is_numeric(x) and _clips_in_its_dtype(x), _clips_in_its_dtype
                ),
            ),
            (["map"], ScalarFunction(lambda x: _is_flat(x) and value_kind(x.dtype) != "other")),
            (["astype"], ScalarFunction(_is_safe_cast, _converts_each_alone)),
            (["to_datetime"], ScalarFunction(_is_time, _always)),
            (TEXT_METHODS, ScalarFunction(_is_one_text)),
            (_MORE_TEXT_METHODS, ScalarFunction(_is_text)),
            (["str.__getitem__"], ScalarFunction(_is_one_text)),
            ((*_TIME_NUMBERS, *_MORE_TIME_PARTS), ScalarFunction(_is_time)),
            (_TIME_METHODS, ScalarFunction(is_row_wise=_infers_nothing)),
        )
        for name in names
    }
)
