"""The translation of a Dask Series into an expression that the planner may move.

An operation is translated only if it can't fail on any row, and its dtype doesn't depend on the
rows. It then gives the same answer for a row wherever it runs, and whichever rows are beside it.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat.expr import Expr, identity_of, meta_of
from djoin.compat.operations import column_taken
from djoin.compat.row_operations import example_values, row_operation
from djoin.frame.expr.exact_comparisons import exact_function
from djoin.kernels.columns.arrays import Dtype, arrow_type, nullable
from djoin.plan.expressions import Call, ColumnRef, Expression

_ORDERINGS = ("<", "<=", ">", ">=", "between")
_COMPARISONS = (*_ORDERINGS, "==", "!=")
_TEXT_METHODS = "contains startswith endswith match fullmatch lower upper strip lstrip rstrip slice"
_ON_TEXT = {f"str.{name}" for name in _TEXT_METHODS.split()}
_TIME_PARTS = "year quarter month day dayofweek weekday dayofyear hour minute second"
# These give integers, or floats if any row is null.
_WIDENED_BY_NULLS = {"str.len", *(f"dt.{name}" for name in _TIME_PARTS.split())}


class Translator:
    """The translator of the Series that one step reads.

    ``column_of`` gives the reference to a frame's column, or None if the step may not read that
    frame. ``may_hold_nulls`` says whether such a column may have any. ``parts`` has the identity
    of each Series that was translated.
    """

    def __init__(
        self,
        column_of: Callable[[Expr, Any], ColumnRef | None],
        may_hold_nulls: Callable[[ColumnRef], bool],
    ) -> None:
        self._column_of, self._may_hold_nulls = column_of, may_hold_nulls
        self.parts: dict[str, Expression | None] = {}

    def expression(self, series: Expr) -> Expression | None:
        """Return the expression that gives the Series' values, if there is one."""
        found = self._translated(series)
        return found if found is not None and self._has_fixed_dtype(found) else None

    def _translated(self, series: Expr) -> Expression | None:
        if identity_of(series) not in self.parts:
            taken = column_taken(series)
            found = self._column_of(*taken) if taken else self._call(series)
            self.parts[identity_of(series)] = found
        return self.parts[identity_of(series)]

    def _call(self, series: Expr) -> Call | None:
        operation = row_operation(series) if isinstance(meta_of(series), pd.Series) else None
        if operation is None:
            return None
        compares = operation.operator in (*_COMPARISONS, "isin")
        args = []
        for arg in operation.args:
            if isinstance(arg, Expr):
                if (arg := self._translated(arg) if compares else self.expression(arg)) is None:
                    return None
            elif not (_is_literal(arg) or operation.operator in ("isin", "astype")):
                return None
            args.append(arg)
        func = exact_function(series, operation) or operation.func
        call = Call(operation.operator, func, tuple(args), meta_of(series).dtype)
        return call if _cannot_fail(call) and _keeps_its_dtype(call) else None

    def _has_fixed_dtype(self, found: Expression) -> bool:
        if not _is_widened_by_nulls(found):
            return True
        assert isinstance(found, Call)
        return isinstance(found.args[0], ColumnRef) and not self._may_hold_nulls(found.args[0])


def _is_widened_by_nulls(found: Expression) -> bool:
    is_numpy = isinstance(found.dtype, np.dtype)
    return isinstance(found, Call) and found.operator in _WIDENED_BY_NULLS and is_numpy


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple):  # As for ``startswith``.
        return all(isinstance(item, str) for item in value)
    return value is None or isinstance(value, slice) or bool(pd.api.types.is_scalar(value))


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


def _cannot_fail(call: Call) -> bool:
    """Whether the operation works for all values of its types, if it works for any."""
    operands = [arg for arg in call.args if isinstance(arg, Expression)]
    kinds, first, last = {value_kind(x.dtype) for x in operands}, call.args[0], call.args[-1]
    one_dtype = all(x.dtype == operands[0].dtype for x in operands)
    is_plain = not any(isinstance(x.dtype, pd.ArrowDtype) for x in operands)
    numeric = kinds <= {"number", "bool"} and is_plain
    match call.operator:
        case "isna" | "notna":
            return True
        case "==" | "!=" | "isin" if kinds == {"category"}:
            return len(operands) == 1
        case name if name in (*_COMPARISONS, "isin"):
            alike = one_dtype or numeric or (len(kinds) == 1 and (is_plain or kinds == {"text"}))
            return alike and not kinds & {"other", "category"}
        case "&" | "|" | "^" | "~":
            return kinds == {"bool"}
        case "+" if kinds == {"text"}:
            return True
        case "+" | "-" | "*" | "/" | "abs":
            return numeric
        case "//" | "%" | "**":  # A zero or a negative there turns integers into floats, or fails.
            return numeric and isinstance(last, int | float) and last > 0
        case "where" | "mask" | "fillna":
            values = [x for x in (first, last) if isinstance(x, Expression)]
            same = all(x.dtype == call.dtype for x in values)
            return same and is_plain and not kinds & {"other", "category"}
        case "astype":
            return numeric and _holds(call.dtype, first.dtype)
        case "str.__getitem__":
            return kinds == {"text"} and isinstance(last, slice)
        case name if name in _ON_TEXT or name == "str.len":
            return kinds == {"text"} and len(operands) == 1
        case name:
            return name in _WIDENED_BY_NULLS and kinds <= {"time", "arrow"}


def _holds(wide: Dtype, narrow: Dtype) -> bool:
    """Whether one numeric dtype has a value for each of another's."""
    if value_kind(wide) not in ("number", "bool") or isinstance(wide, pd.ArrowDtype):
        return False
    has_nulls_if_needed = nullable(wide) == wide or nullable(narrow) != narrow
    narrow, wide = (getattr(dtype, "numpy_dtype", dtype) for dtype in (narrow, wide))
    return bool(has_nulls_if_needed and np.can_cast(narrow, wide))


def _keeps_its_dtype(call: Call) -> bool:
    """Whether a trial on no rows, on some rows and on nulls gives the dtype that Dask expects."""
    if arrow_type(call.dtype) is None:
        return False
    some = [example_values(x.dtype) if isinstance(x, Expression) else x for x in call.args]
    trials: list[Callable[[pd.Series], pd.Series]] = [lambda x: x[:0]]
    if _is_widened_by_nulls(call):
        trials.append(lambda x: x[:1])
    else:
        trials += [lambda x: x[:1], lambda x: x.shift() if nullable(x.dtype) == x.dtype else x]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = [
                call.func(*(rows(x) if isinstance(x, pd.Series) else x for x in some))
                for rows in trials
            ]
    except Exception:  # Dask then runs it as written, and raises if that does.
        return False
    return all(isinstance(x, pd.Series) and x.dtype == call.dtype for x in found)
