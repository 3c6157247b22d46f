"""Dask's steps that put rows in order, or take one end of them."""

from typing import Any, NamedTuple

from pandas.api.types import is_list_like

from djoin.compat import private_imports
from djoin.compat.expr import Expr

with private_imports():
    from dask.dataframe.dask_expr import _expr as steps
    from dask.dataframe.dask_expr import _reductions as reductions
    from dask.dataframe.dask_expr._shuffle import (
        SetIndex,
        SetIndexBlockwise,
        SortValues,
    )


class SortBy(NamedTuple):
    """The arguments of a ``sort_values``. A user's own sort function makes it not ``is_plain``."""

    labels: list[Any]
    ascending: list[bool]
    nulls_first: bool
    is_plain: bool


def sort_of(expr: Expr) -> SortBy | None:
    """Return how a ``sort_values`` orders its rows, or None for any other step."""
    if type(expr) is not SortValues:
        return None
    by, given = list(expr.by), expr.ascending
    ascending = list(given) if is_list_like(given) else [given] * len(by)
    is_plain = expr.operand("sort_function") is None and not expr.operand("sort_function_kwargs")
    is_valid = len(ascending) == len(by) and expr.na_position in ("first", "last")
    return SortBy(by, ascending, expr.na_position == "first", is_plain and is_valid)


def partitions_as_written(expr: Expr) -> int:
    """Return a step's number of partitions. A sort isn't sampled for that."""
    return int(expr._npartitions_input if type(expr) is SortValues else expr.npartitions)


def largest_of(expr: Expr) -> tuple[int, list[Any] | None, bool] | None:
    """Return the count and labels of an ``nlargest`` or ``nsmallest``, and if it is the former."""
    if type(expr) not in (reductions.NLargest, reductions.NSmallest):
        return None
    labels = expr.operand("_columns")
    listed = labels if labels is None else list(labels) if is_list_like(labels) else [labels]
    return expr.n, listed, type(expr) is reductions.NLargest


def end_of(expr: Expr) -> tuple[int, bool] | None:
    """Return the count of a ``head`` or a ``tail``, and whether it is the latter."""
    return (expr.n, type(expr) is steps.Tail) if type(expr) in (steps.Head, steps.Tail) else None


def sets_index(expr: Expr) -> bool:
    return isinstance(expr, SetIndex | SetIndexBlockwise)


def is_tail_of_renumbered_sort(expr: Expr) -> bool:
    is_of_sort = type(expr) is steps.Tail and type(expr.frame) is SortValues
    return is_of_sort and bool(expr.frame.operand("ignore_index"))
