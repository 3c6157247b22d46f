"""The recognition of an expression's steps, from its leaves up."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import pandas as pd

from djoin.compat import operations, optimizer
from djoin.compat.expr import Expr, identity_of, input_of, inputs_of, meta_of
from djoin.compat.fixes.scope import is_ours
from djoin.frame.bridge.relations import (
    DaskInput,
    LeftToDask,
    Relation,
    View,
    column_dtypes,
    labels_of,
)
from djoin.frame.bridge.steps import RECOGNIZERS
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.inputs import has_true_dtypes
from djoin.frame.expr.join import JoinExpr
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.expr.sink import SinkExpr
from djoin.frame.expr.sizes import estimate
from djoin.frame.scalar.row_expressions import Translator
from djoin.plan.scalar.expressions import ColumnRef, Expression
from djoin.plan.spec import SIDES

ABOVE_DASK = "its input is left to Dask"


class Recognized:
    """The relations and views among some steps, which come after their inputs.

    Only a step that has a read or a call of djoin's below it is looked at. ``reasons`` says why
    each of those that is neither was left to Dask. All three go by identity.
    """

    def __init__(self, steps: Iterable[Expr]) -> None:
        self.relations: dict[str, Relation] = {}
        self.views: dict[str, View] = {}
        self.reasons: dict[str, str] = {}
        self._ours: set[str] = set()
        self._loose: set[Relation] = set()  # Their NumPy integers may have nulls, or be floats.
        self._translators: dict[Relation, Translator] = {}
        steps = list(steps)
        self._numbered_to_the_end = {
            identity_of(input_of(x)) for x in steps if operations.is_tail_of_renumbered_sort(x)
        }
        for expr in steps:
            if is_ours(expr) or any(identity_of(x) in self._ours for x in open_inputs(expr)):
                self._ours.add(identity_of(expr))
                try:
                    self._add(expr, self._recognized(expr))
                except LeftToDask as reason:
                    self.reasons[identity_of(expr)] = str(reason)

    def is_ours(self, expr: Expr) -> bool:
        return identity_of(expr) in self._ours

    def _recognized(self, expr: Expr) -> View | Relation | None:
        if isinstance(expr, CallExpr):
            dtypes = {} if isinstance(expr, SinkExpr) else column_dtypes(expr)
            return Relation(expr, [self._call_input(expr, x) for x in expr.frames], dtypes=dtypes)
        if isinstance(expr, ScanExpr) and expr.ndim == 2:
            return Relation(expr, dtypes=column_dtypes(expr))
        if identity_of(expr) in self._numbered_to_the_end:
            raise LeftToDask("its tail is numbered from the length of all its partitions")
        found = next(filter(None, (recognize(expr, self) for recognize in RECOGNIZERS)), None)
        if found and expr.ndim == 2 and not meta_of(expr).columns.is_unique:
            raise LeftToDask("it repeats a label")
        return found

    def _add(self, expr: Expr, found: View | Relation | None) -> None:
        if isinstance(found, Relation):
            self.relations[identity_of(expr)] = found
            self._loose |= {found} if self._is_loose(found) else set()
            found = None if found.reshape or isinstance(expr, SinkExpr) else found.view
        if found is not None:
            self.views[identity_of(expr)] = found
            if expr.ndim == 1:
                self.translator(found).parts[identity_of(expr)] = next(iter(found.columns.values()))

    def _call_input(self, call: CallExpr, frame: Expr) -> View | DaskInput:
        is_merge = isinstance(call, JoinExpr) and call.call.spec.is_merge
        return self.views.get(identity_of(frame)) or DaskInput(frame, [frame], is_lenient=is_merge)

    def _is_loose(self, relation: Relation) -> bool:
        step = relation.step
        if isinstance(step, ScanExpr):
            return bool(step.source.is_loose)
        spec = step.call.spec if isinstance(step, JoinExpr) else None
        if spec and spec.is_merge and any(map(spec.may_lack, SIDES)):
            return True
        return any(
            below.relation in self._loose
            if isinstance(below, View)
            else not has_true_dtypes(below.frame)
            for below in relation.inputs
        )

    def view_of(self, expr: Expr) -> View:
        if found := self.views.get(identity_of(expr)):
            return found
        if not isinstance(meta_of(expr), pd.Series) or not (rows := self._rows_of(expr)):
            raise LeftToDask(ABOVE_DASK)
        return View(rows.relation, {labels_of(expr)[0]: self.values_of(expr, rows)})

    def _rows_of(self, series: Expr) -> View | None:
        """Return the view that a Series is computed from, if its rows are a view's."""
        while (found := self.views.get(identity_of(series))) is None:
            inputs = [x for x in open_inputs(series) if self.is_ours(x) and x.ndim]
            if series.ndim != 1 or not inputs:
                return None
            series = inputs[0]
        return found

    def values_of(self, series: Expr, rows: View) -> Expression:
        is_series = isinstance(meta_of(series), pd.Series)
        if is_series and (found := self.translator(rows).expression(series)) is not None:
            return found
        raise LeftToDask(self._why_not(series, rows))

    def _why_not(self, series: Expr, rows: View) -> str:
        """Word the lowest part of a Series that has no translation."""
        translator = self.translator(rows)
        while series.ndim == 1 and not operations.column_taken(series):
            inputs = [x for x in open_inputs(series) if self.is_ours(x)]
            below = [x for x in inputs if x.ndim != 1 or translator.expression(x) is None]
            if not below or below[0].ndim == 2:
                return f"it reads a result of {operations.method_name(series)}, which Dask computes"
            series = below[0]
        return (
            "it reads a column of other rows" if series.ndim else "it reads a total of other rows"
        )

    def translator(self, rows: View) -> Translator:
        relation = rows.relation

        def column_of(frame: Expr, label: Any) -> Any:
            view = self.views.get(identity_of(frame))
            return view.columns.get(label) if view and view.relation is relation else None

        size = cache(partial(estimate, relation.step))

        def may_hold_nulls(ref: ColumnRef) -> bool:
            found = size()
            stats = found.columns.get(ref.column) if found else None
            return stats is None or stats.may_hold_nulls

        if relation not in self._translators:
            self._translators[relation] = Translator(
                column_of, may_hold_nulls, takes_failing=True, is_loose=relation in self._loose
            )
        return self._translators[relation]


def open_inputs(expr: Expr) -> list[Expr]:
    """Return an expression's inputs, unless Dask has already fused it and they can't change."""
    return [] if optimizer.is_fused(expr) else inputs_of(expr)
