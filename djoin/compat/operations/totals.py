"""Dask's steps that total rows or drop their repeats, and the partitions of a ``groupby``."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.types import is_list_like

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr

with private_imports():
    from dask.dataframe.dask_expr import _expr as steps
    from dask.dataframe.dask_expr import _groupby as groupby
    from dask.dataframe.dask_expr import _reductions as reductions
    from dask.dataframe.dask_expr._reductions import DropDuplicates

require_attributes(groupby, "Sum", "Count", "Size", "Mean", "Min", "Max", "GroupbyAggregation")
require_attributes(groupby, "_adjust_split_out_for_group_keys")
require_attributes(groupby.GroupbyAggregation, "spec", "by")

_GROUPBYS = {
    **{getattr(groupby, x.title()): x for x in ("size", "count", "sum", "mean", "min", "max")},
    **{getattr(groupby, x.title()): x for x in ("var", "std", "first", "last", "prod")},
    groupby.NUnique: "nunique",
    groupby.ValueCounts: "value_counts",
}

_TOTALS = {
    **{getattr(reductions, x.title()): x for x in ("count", "sum", "mean", "min", "max", "var")},
    **{reductions.Any: "any", reductions.All: "all", reductions.Len: "size"},
}


class GroupBy(NamedTuple):
    """An aggregation that gives one row for each group.

    ``keys`` are labels or expressions. ``measures`` has a function, usually by name, and an input
    label for each column of the result. ``options`` are the function's keyword arguments.
    """

    frame: Expr
    keys: list[Any]
    measures: list[tuple[Any, Any]]
    options: Mapping[str, Any]
    dropna: bool
    sort: bool
    observed: bool


def groupby_of(expr: Expr) -> GroupBy | None:
    """Return what a step aggregates, or None if it is no such step."""
    kind, options = type(expr), {}
    if kind is groupby.GroupbyAggregation:
        measures = [(function, label) for _, function, label in expr.spec]
    elif kind in _GROUPBYS:
        given = dict(zip(expr._parameters, expr.operands, strict=False))
        labels = list(expr._meta.columns) if expr.ndim == 2 else [given.get("_slice")]
        measures = [(_GROUPBYS[kind], label) for label in labels]
        options = {**(given.get("chunk_kwargs") or {}), **(given.get("aggregate_kwargs") or {})}
        options |= {"ddof": given["ddof"]} if "ddof" in given else {}
        options.pop("numeric_only", None)  # It has already chosen the columns.
    else:
        return None
    if any(map(callable, expr.by)):
        return None  # Its groups follow the index.
    dropna, observed = (expr.operand(name) is not False for name in ("dropna", "observed"))
    sort = bool(expr.operand("sort"))
    return GroupBy(expr.frame, list(expr.by), measures, options, dropna, sort, observed)


def total_of(expr: Expr) -> tuple[Expr, str, dict[str, Any]] | None:
    """Return the input, the function and the other arguments of a total over all rows, or None."""
    if type(expr) is reductions.Size and expr.frame.ndim == 1:
        return expr.frame, "size", {}
    if type(expr) not in _TOTALS:
        return None
    usual = {"skipna": True, "axis": 0, "min_count": 0}
    given = dict(zip(expr._parameters[1:], expr.operands[1:], strict=False))
    options = {
        name: value
        for name, value in given.items()
        if name not in ("split_every", "numeric_only") and usual.get(name, ...) != value
    }
    is_of_index = type(expr) is reductions.Len and type(expr.frame) is steps.Index
    return expr.frame.frame if is_of_index else expr.frame, _TOTALS[type(expr)], options


def totalled_columns(expr: Expr) -> pd.Index:
    """Return the index of a total of each of a frame's columns. Its meta's index is empty."""
    numeric_only = "numeric_only" in expr._parameters and expr.numeric_only
    return expr.frame._meta.count(numeric_only=bool(numeric_only)).index


def value_counts_of(expr: Expr) -> dict[str, Any] | None:
    """Return the arguments of a Series' ``value_counts``, or None for any other step."""
    if type(expr) is not reductions.ValueCounts:
        return None
    return {name: expr.operand(name) for name in ("sort", "ascending", "dropna", "normalize")}


def distinct_of(expr: Expr) -> tuple[list[Any] | None, Any] | None:
    """Return the ``subset`` and ``keep`` of a ``drop_duplicates`` or a ``unique``, or else None."""
    if type(expr) is reductions.Unique:
        return None, "first"
    if type(expr) is not DropDuplicates:
        return None
    subset = expr.operand("subset")
    listed = subset if subset is None else list(subset) if is_list_like(subset) else [subset]
    return listed, expr.operand("keep")


def may_split(expr: Expr) -> bool:
    """Whether this is a ``groupby`` whose groups Dask's optimiser may spread over partitions."""
    has_choice = isinstance(expr, groupby.GroupByBase) and "split_out" in expr._parameters
    is_open = has_choice and expr.operand("split_out") is None
    return bool(is_open and not expr.operand("sort"))


def partitions_by_dask(grouped: Expr) -> int:
    """Return over how many partitions Dask's optimiser would spread those groups."""
    return int(groupby._adjust_split_out_for_group_keys(grouped.frame.npartitions, grouped.by))


def with_partitions_of(written: Expr, step: Expr) -> Expr:
    """Return a step that keeps the number of partitions which it had as it was written."""
    if not may_split(written):
        return step
    return step.substitute_parameters({"split_out": _Chosen(written.npartitions)})


class _Chosen(int):
    """A ``split_out`` that the user didn't give."""


def is_split(expr: Expr) -> bool:
    """Whether this is a ``groupby`` whose number of partitions was chosen for the user."""
    has_choice = isinstance(expr, groupby.GroupByBase) and "split_out" in expr._parameters
    return has_choice and isinstance(expr.operand("split_out"), _Chosen)
