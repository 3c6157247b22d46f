"""The translation of a Dask Series into an expression of the planner's.

An operation is translated only if it is row-wise, and its dtype doesn't depend on the rows. It then
gives the same answer for a row wherever it runs, and whichever rows are beside it.

Some calls are *widened*: they give NumPy integers, or floats if any result is missing, as
``dt.year`` does. Such a call is translated only inside another whose dtype is the same for both.

A column of loose integers is evaluated as pandas would have it: as floats where one is missing.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr, identity_of, meta_of
from djoin.compat.operations import column_taken
from djoin.compat.row_operations import (
    RowOperation,
    frame_operation,
    lazy_isin,
    listed_values,
    row_operation,
)
from djoin.frame.scalar.exact_comparisons import exact_arithmetic, exact_function
from djoin.frame.scalar.loose_calls import stays_loose, with_loose_operands
from djoin.frame.scalar.query_text import parsed
from djoin.frame.scalar.trials import TrialDtypes, tried
from djoin.kernels.columns.arrays import Dtype, has_unknown_categories
from djoin.kernels.exact.series import TESTS
from djoin.plan.scalar.expressions import (
    ColumnRef,
    Expression,
    FunctionCall,
    Parameter,
    can_fail,
)
from djoin.plan.scalar.functions import FUNCTIONS, value_kind
from djoin.plan.scalar.substrings import searching_first
from djoin.plan.scalar.value_sets import (
    FEW_VALUES,
    ValueSet,
    is_in_set,
)

_BOOL, _FLOAT = np.dtype(bool), np.dtype(np.float64)
_WITH_ANY_LITERAL = ("isin", "astype", "map")
_WITH_TOTALS = (*TESTS, "between", "+", "-", "*", "/")
_FUSSY = ("astype", "to_datetime", "/")  # These may well refuse a made-up value, such as 0.


class Translator:
    """The translator of the Series that one step reads.

    ``column_of`` gives the expression of a frame's column, or None if the step may not read that
    frame. ``may_hold_nulls`` says whether such a column may have any, which one of NumPy's integers
    or Booleans can only if the frame ``is_loose``. An expression that can fail is given only with
    ``takes_failing``. ``parts`` has the identity of each Series that was translated.
    """

    def __init__(
        self,
        column_of: Callable[[Expr, Any], Expression | None],
        may_hold_nulls: Callable[[ColumnRef], bool],
        takes_failing: bool = False,
        is_loose: bool = False,
    ) -> None:
        self._column_of, self._may_hold_nulls = column_of, may_hold_nulls
        self._takes_failing, self._is_loose = takes_failing, is_loose
        self._widened: set[Expression] = set()
        self.parts: dict[str, Expression | None] = {}

    def expression(self, series: Expr) -> Expression | None:
        """Return the expression that gives the Series' values, if there is one."""
        return self.finished(self._translated(series))

    def finished(self, found: Expression | None) -> Expression | None:
        """Return what ``call`` gave, if it may stand by itself as a column or a predicate."""
        if found is None or found in self._widened:
            return None
        return found if self._takes_failing or not can_fail(found) else None

    def call(self, operation: RowOperation) -> Expression | None:
        """Return the call of a function on expressions and literals, if it can be translated."""
        name, func, args = operation
        literals = [x for x in args if not isinstance(x, Expression)]
        is_plain = name in _WITH_ANY_LITERAL or all(map(_is_literal, literals))
        if name not in FUNCTIONS or not is_plain or len(literals) == len(args):
            return None
        if name in ("isna", "notna"):
            return FunctionCall(name, func, args, _BOOL)
        if name == "isin" and args[0] not in self._widened and (found := _in_many(*args)):
            return found
        func = exact_arithmetic(operation) or func
        if (dtype := tried(func, args).empty) is None or has_unknown_categories(dtype):
            return None
        found = self._typed(name, exact_function(operation, dtype) or func, args)
        if found is not None and name == "str.contains":
            func = searching_first(found.implementation, args[1:], operation.options)
            found = found if found in self._widened else replace(found, implementation=func)
        if found is None or not (loose := list(filter(self._may_be_loose, found.children))):
            return found
        if found in self._widened and not (name in ("where", "mask") and args[0] is loose[0]):
            return None
        return with_loose_operands(found, loose)

    def _may_be_loose(self, found: Expression) -> bool:
        """Whether NumPy's integers or Booleans may turn out to have nulls, or to be floats."""
        if not (self._is_loose and isinstance(found.dtype, np.dtype) and found.dtype.kind in "biu"):
            return False
        if isinstance(found, FunctionCall):
            return stays_loose(found) and any(map(self._may_be_loose, found.children))
        return isinstance(found, ColumnRef) and self._may_hold_nulls(found)

    def may_be_null(self, found: Expression) -> bool:
        """Whether the expression may give a null."""
        if isinstance(found.dtype, np.dtype) and found.dtype.kind in "biu":
            return found in self._widened or self._may_be_loose(found)
        if isinstance(found, FunctionCall) and found.function == "to_datetime":
            return found.may_fail or self.may_be_null(found.args[0])
        return not isinstance(found, ColumnRef) or self._may_hold_nulls(found)

    def _translated(self, series: Expr) -> Expression | None:
        if identity_of(series) not in self.parts:
            taken = column_taken(series)
            found = self._column_of(*taken) if taken else self._computed(series)
            self.parts[identity_of(series)] = found
        return self.parts[identity_of(series)]

    def _computed(self, series: Expr) -> Expression | None:
        if not isinstance(meta := meta_of(series), pd.Series):
            return None
        found = None
        if listed := lazy_isin(series):
            found = self._is_in_computed(*listed)
        elif (operation := row_operation(series)) and any(map(_is_total, operation.args)):
            found = self._with_totals(operation)
        elif operation:
            args = []
            for arg in operation.args:
                if isinstance(arg, Expr) and (arg := self._translated(arg)) is None:
                    return None
                args.append(arg)
            is_same = operation.operator == "rename"
            found = args[0] if is_same else self.call(operation._replace(args=tuple(args)))
        elif (step := frame_operation(series)) and step.method == "eval":
            found = parsed(step.options, partial(self._column_of, step.frame), self.call)
        # Dask's own dtype is what the steps above were told.
        return found if found and (found.dtype == meta.dtype or found in self._widened) else None

    def _with_totals(self, operation: RowOperation) -> Expression | None:
        """Return a comparison or some arithmetic with a total, which becomes a parameter."""
        args, examples = [], []
        for arg in operation.args:
            is_series = isinstance(arg, Expr) and not _is_total(arg)
            if is_series and (arg := self.expression(arg)) is None:
                return None
            args.append(Parameter(arg, "a total") if _is_total(arg) else arg)
            examples.append(meta_of(arg) if _is_total(arg) else arg)
        example = operation._replace(args=tuple(examples))
        found = self.call(example) if operation.operator in _WITH_TOTALS else None
        if not isinstance(found, FunctionCall) or found in self._widened:
            return None
        func = exact_function(operation, found.dtype) or exact_arithmetic(example) or operation.func
        found = replace(found, implementation=func, args=tuple(args))
        loose = list(filter(self._may_be_loose, found.children))
        return with_loose_operands(found, loose) if loose else found

    def _is_in_computed(self, values: Expr, listed: Expr) -> Expression | None:
        """Return an ``isin`` of a Series of one partition, which becomes a parameter."""
        found = self.expression(values)
        if found is None or value_kind(found.dtype) == "other":
            return None
        dtype = tried(pd.Series.isin, (found, [])).empty
        wanted = Parameter(listed, "computed values", partial(_as_set, found.dtype))
        return FunctionCall("isin", partial(_is_in, dtype), (found, wanted), dtype)

    def _typed(
        self, name: str, func: Callable[..., Any], args: tuple[Any, ...]
    ) -> FunctionCall | None:
        """Return the call with its dtype, or None if that depends on the rows but by widening."""
        function, trial = FUNCTIONS[name], tried(func, args)
        call = FunctionCall(name, func, args, trial.empty)
        variants, trials = [call], [trial]
        if takes_widened := not self._widened.isdisjoint(call.children):
            floats = tuple(
                ColumnRef(None, _FLOAT) if isinstance(x, Expression) and x in self._widened else x
                for x in args
            )
            trials.append(tried(func, floats))
            variants.append(replace(call, args=floats, dtype=trials[1].empty))
        dtypes = [dtype for own in trials for dtype in own]
        raised = any(dtype is None for dtype in dtypes)
        if call.dtype is None or (raised and name not in _FUSSY):
            return None
        is_safe = not raised and all(map(function.cannot_fail, variants))
        if not (is_safe or all(map(function.is_row_wise, variants))):
            return None
        if takes_widened and value_kind(call.dtype) not in ("number", "bool"):
            return None  # Such as the text of 1 and of 1.0.
        others = [x for x in dtypes if x is not None and x != call.dtype]
        is_numpy = isinstance(call.dtype, np.dtype)
        if name == "map" and is_numpy and call.dtype.kind in "biu":  # A key may be missing.
            others.append(_FLOAT)
        if not others or (name != "map" and self._differs_only_for_absent_nulls(call, trial)):
            return replace(call, may_fail=not is_safe)
        is_widened = is_numpy and call.dtype.kind in "iu" and all(x == _FLOAT for x in others)
        if not is_widened or (takes_widened and name != "fillna"):
            return None
        # A float may round 64 bits, so whether one is made must depend on the written rows.
        is_safe &= call.dtype.itemsize < 8 or name.startswith("str.")
        self._widened.add(call := replace(call, may_fail=not is_safe))
        return call

    def _differs_only_for_absent_nulls(self, call: FunctionCall, trial: TrialDtypes) -> bool:
        is_part = call.function.startswith(("dt.", "str.")) and trial.values == call.dtype
        return is_part and not self.may_be_null(call.args[0])


def _is_total(operand: Any) -> bool:
    return isinstance(operand, Expr) and operand.ndim == 0


def _as_set(dtype: Dtype, listed: pd.Series | pd.Index) -> Any:
    values = listed_values(listed)
    return ValueSet.of(values, dtype) or values


def _is_in(dtype: Dtype, values: pd.Series, listed: Any) -> pd.Series:
    if isinstance(listed, ValueSet):
        return is_in_set(dtype, values, listed)
    exact = exact_function(RowOperation("isin", pd.Series.isin, (values[:0], listed)), dtype)
    return (exact or pd.Series.isin)(values, listed)


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple):  # As for ``startswith``.
        return all(isinstance(item, str) for item in value)
    return value is None or isinstance(value, slice) or bool(pd.api.types.is_scalar(value))


def _in_many(column: Expression, listed: Any) -> FunctionCall | None:
    """Return an ``isin`` of a long list as a look-up in a hash table, if it can be one."""
    wanted = ValueSet.of(listed, column.dtype) if len(listed) > FEW_VALUES else None
    if not wanted:
        return None
    dtype = tried(pd.Series.isin, (column, [])).empty
    return FunctionCall("isin", partial(is_in_set, dtype), (column, wanted), dtype)
