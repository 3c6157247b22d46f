"""Dask's ``groupby`` aggregations, read from their expressions."""

from typing import Any, NamedTuple

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr

with private_imports():
    from dask.dataframe.dask_expr import _groupby as groupby

require_attributes(groupby, "Sum", "Count", "Size", "Mean", "Min", "Max", "GroupbyAggregation")
require_attributes(groupby.GroupbyAggregation, "spec", "by")

_SINGLE = {getattr(groupby, x.title()): x for x in ("sum", "count", "size", "mean", "min", "max")}
# These also give one row for each group, and don't depend on the order of its rows.
_OTHERS = (groupby.Var, groupby.Std, groupby.NUnique)
_FUNCTIONS_IN_ANY_ORDER = {*_SINGLE.values(), "var", "std"}


class GroupBy(NamedTuple):
    """An aggregation that gives one row for each group, whatever the order of the rows.

    ``keys`` are labels or expressions. ``measures`` has a function's name and an input label for
    each column of the result, or is None if one isn't a plain sum, count, size, mean, min or max.
    """

    frame: Expr
    keys: list[Any]
    measures: list[tuple[str, Any]] | None
    dropna: bool
    sort: bool
    split_out: int | None


def groupby_of(expr: Expr) -> GroupBy | None:
    """Return what a step aggregates, or None if it is no such step."""
    kind, measures = type(expr), None
    if kind is groupby.GroupbyAggregation:
        measures = [(function, label) for _, function, label in expr.spec]
        if not all(isinstance(f, str) and f in _FUNCTIONS_IN_ANY_ORDER for f, _ in measures):
            return None
        measures = measures if all(f in _SINGLE.values() for f, _ in measures) else None
    elif kind in _SINGLE:
        labels = list(expr._meta.columns) if expr.ndim == 2 else [expr._meta.name]
        options = {*(expr.operand("chunk_kwargs") or ()), *(expr.operand("aggregate_kwargs") or ())}
        measures = [(_SINGLE[kind], x) for x in labels] if options <= {"numeric_only"} else None
    elif kind not in _OTHERS:
        return None
    split_out = expr.operand("split_out")
    if not (split_out is None or type(split_out) is int) or any(map(callable, expr.by)):
        return None  # Its partitions follow its input's, or its groups follow the index.
    dropna, sort = expr.operand("dropna") is not False, bool(expr.operand("sort"))
    return GroupBy(expr.frame, list(expr.by), measures, dropna, sort, split_out)


def unsplit(expr: Expr) -> Expr:
    """Return a ``groupby`` that keeps the one partition that it reports, and any other step as is.

    With no ``split_out``, Dask's optimiser spreads the groups of a large input over several.
    """
    is_open = _has_split_out(expr) and expr.operand("split_out") is None
    return expr.substitute_parameters({"split_out": 1}) if is_open else expr


def is_split(expr: Expr) -> bool:
    """Whether this is a ``groupby`` whose number of partitions Dask's optimiser has chosen."""
    return _has_split_out(expr) and callable(expr.operand("split_out"))


def _has_split_out(expr: Expr) -> bool:
    return isinstance(expr, groupby.GroupByBase) and "split_out" in expr._parameters
