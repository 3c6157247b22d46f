"""The layouts and the plan of a frame, followed through the steps that Dask has put on top."""

from collections.abc import Sequence

from djoin.compat.expr import DjoinExpr, Expr, breadth_first, carried_by, input_of, meta_of
from djoin.compat.operations import untouched_columns
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.schema.batch import levels_of
from djoin.plan.explain import Plan
from djoin.plan.layout import Layout, Lineage


class ExprWithLineage(DjoinExpr):
    """The base of djoin's expressions that know their own lineage, and keep it when persisted."""

    def lineage(self) -> Lineage:
        return Lineage()

    def carried(self) -> Lineage:
        return self.lineage()


def layouts_of(expr: Expr) -> Sequence[Layout]:
    """Return the layouts that the expression's rows are sure to have."""
    if lineage := _own_lineage(expr):
        return lineage.layouts
    if isinstance(expr, ScanExpr):
        stored = expr.source.layout if expr.has_all_partitions else None
        fields = [*expr.columns, *levels_of(meta_of(expr))]
        return [stored.renamed(dict(zip(fields, fields, strict=True)))] if stored else []
    untouched = untouched_columns(expr)
    if untouched is None:
        return ()
    untouched |= {level: level for level in levels_of(meta_of(expr))}
    return [layout.renamed(untouched) for layout in layouts_of(input_of(expr))]


def nearest_plan(expr: Expr) -> Plan | None:
    """Return the plan of the last join that leads to the expression."""
    lineages = filter(None, map(_own_lineage, breadth_first(expr)))
    return next((lineage.plan for lineage in lineages if lineage.plan), None)


def _own_lineage(expr: Expr) -> Lineage | None:
    found: Lineage | None = (
        expr.lineage() if isinstance(expr, ExprWithLineage) else carried_by(expr)
    )
    return found
