"""The translation of a Dask Series into an expression that the planner may move.

An operation is translated only if it can't fail on any row, and its dtype doesn't depend on the
rows. It then gives the same answer for a row wherever it runs, and whichever rows are beside it.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr, identity_of, meta_of
from djoin.compat.operations import column_taken
from djoin.compat.row_operations import example_values, row_operation
from djoin.frame.scalar.exact_comparisons import exact_function
from djoin.kernels.columns.arrays import arrow_type, nullable
from djoin.plan.scalar.expressions import ColumnRef, Expression, FunctionCall
from djoin.plan.scalar.functions import COMPARISONS, FUNCTIONS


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

    def _call(self, series: Expr) -> FunctionCall | None:
        operation = row_operation(series) if isinstance(meta_of(series), pd.Series) else None
        if operation is None or operation.operator not in FUNCTIONS:
            return None
        compares = operation.operator in COMPARISONS
        args = []
        for arg in operation.args:
            if isinstance(arg, Expr):
                if (arg := self._translated(arg) if compares else self.expression(arg)) is None:
                    return None
            elif not (_is_literal(arg) or operation.operator in ("isin", "astype")):
                return None
            args.append(arg)
        func = exact_function(series, operation) or operation.func
        call = FunctionCall(operation.operator, func, tuple(args), meta_of(series).dtype)
        is_safe = FUNCTIONS[call.function].cannot_fail(call) and _keeps_its_dtype(call)
        return call if is_safe else None

    def _has_fixed_dtype(self, found: Expression) -> bool:
        if not _is_widened_by_nulls(found):
            return True
        assert isinstance(found, FunctionCall)
        return isinstance(found.args[0], ColumnRef) and not self._may_hold_nulls(found.args[0])


def _is_widened_by_nulls(found: Expression) -> bool:
    is_numpy = isinstance(found.dtype, np.dtype)
    return (
        isinstance(found, FunctionCall) and FUNCTIONS[found.function].widened_by_nulls and is_numpy
    )


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple):  # As for ``startswith``.
        return all(isinstance(item, str) for item in value)
    return value is None or isinstance(value, slice) or bool(pd.api.types.is_scalar(value))


def _keeps_its_dtype(call: FunctionCall) -> bool:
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
                call.implementation(*(rows(x) if isinstance(x, pd.Series) else x for x in some))
                for rows in trials
            ]
    except Exception:  # Dask then runs it as written, and raises if that does.
        return False
    return all(isinstance(x, pd.Series) and x.dtype == call.dtype for x in found)
