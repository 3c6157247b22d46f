"""Follow a layout, or a plan, through the steps that Dask put on top of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from djoin.compat.expr import Expr, FromGraph, operations
from djoin.frame.expr.scan import OptimizerBarrier, PushedFilter, Scan
from djoin.frame.schema.batch import levels_of
from djoin.plan.explain import Plan
from djoin.plan.layout import Layout, Lineage, recall, remember


class Arranged(Expr):  # type: ignore[misc]
    """An expression of djoin's that knows its own layout."""

    def layouts(self) -> Sequence[Layout]:
        raise NotImplementedError

    def explained(self) -> Plan | None:
        return None

    def _lower(self) -> None:
        remember(self._name, Lineage(self.layouts(), self.explained()))  # For after ``persist``.


def _recalled(expr: FromGraph) -> Lineage:
    first = expr.operand("keys")[0]
    return recall(first[0] if isinstance(first, tuple) else first)


def layouts_of(expr: Expr) -> Sequence[Layout]:
    if isinstance(expr, Arranged):
        return expr.layouts()
    if isinstance(expr, FromGraph):
        return _recalled(expr).layouts
    if isinstance(expr, Scan):
        stored = None if expr._filtered else expr.source.layout
        fields = [*expr.columns, *levels_of(expr._meta)]
        return [stored.renamed(dict(zip(fields, fields, strict=True)))] if stored else []
    surviving = _surviving_columns(expr)
    if surviving is None:
        return ()
    surviving |= {level: level for level in levels_of(expr._meta)}
    return [layout.renamed(surviving) for layout in layouts_of(expr.frame)]


def _surviving_columns(expr: Expr) -> dict[Any, Any] | None:
    """For a step that keeps rows in place and in order: each untouched column's new label."""
    kind = type(expr)
    if expr.ndim != 2 or "frame" not in kind._parameters or expr.frame.ndim != 2:
        return None
    if kind in (
        operations.Projection,
        operations.Drop,
        operations.Filter,
        PushedFilter,
        OptimizerBarrier,
    ):
        return {label: label for label in expr.columns}
    if kind is operations.Assign:
        return {label: label for label in expr.columns if label not in expr.keys}
    if kind is operations.RenameFrame:
        return dict(zip(expr.frame.columns, expr.columns, strict=True))
    return None


def nearest_plan(expr: Expr) -> Plan | None:
    """The plan of the last join that leads to the expression."""
    level = [expr]
    while level:
        for node in level:
            if isinstance(node, FromGraph) and (plan := _recalled(node).plan):
                return plan
            if isinstance(node, Arranged) and (plan := node.explained()):
                return plan
        level = list({dep._name: dep for node in level for dep in node.dependencies()}.values())
    return None
