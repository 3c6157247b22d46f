"""Dask's steps that pick, name or put together a frame's rows and columns."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
from pandas.api.types import is_scalar

from djoin.compat import private_imports
from djoin.compat.expr import Expr, OptimizerBarrier

with private_imports():
    from dask.dataframe.dask_expr import _expr as steps
    from dask.dataframe.dask_expr import _groupby as groupby
    from dask.dataframe.dask_expr._concat import Concat
    from dask.dataframe.dask_expr._indexing import Loc
    from dask.dataframe.dask_expr._reductions import DropDuplicates, NLargest
    from dask.dataframe.dask_expr._repartition import Repartition
    from dask.dataframe.dask_expr._shuffle import (
        ShuffleBase,
        SortValues,
    )


_DROPPING_ROWS = (steps.Filter, steps.DropnaFrame, DropDuplicates, steps.Partitions)

_RELABELING = (steps.RenameFrame, steps.ColumnsSetter)

_KEEPING_ROWS = (steps.Projection, steps.Drop, steps.Filter, steps.Assign, OptimizerBarrier)

# What users call the steps whose classes aren't named so.
_METHOD_NAMES = {"ColumnsSetter": "columns"}


def is_selection(expr: Expr) -> bool:
    """Whether the step only picks columns."""
    return type(expr) is steps.Projection


def only_picks_columns(expr: Expr) -> bool:
    """Whether the step picks or drops some of a frame's columns."""
    return type(expr) in (steps.Projection, steps.Drop) and expr.frame.ndim == 2


def predicate_of(expr: Expr) -> Expr | None:
    """Return the mask of a plain ``frame[mask]``, or None for any other step."""
    return expr.predicate if type(expr) is steps.Filter else None


def assignments(expr: Expr) -> dict[Any, Any]:
    """Return the labels and values of an ``assign``, and none for any other step."""
    return dict(zip(expr.keys, expr.vals, strict=True)) if type(expr) is steps.Assign else {}


def column_taken(expr: Expr) -> tuple[Expr, Any] | None:
    """Return the frame and the label of a plain ``frame[label]``, or None for any other step."""
    is_column = type(expr) is steps.Projection and expr.ndim == 1 and expr.frame.ndim == 2
    return (expr.frame, expr.operand("columns")) if is_column else None


def index_made_columns(expr: Expr) -> int | None:
    """Return how many first columns a ``reset_index`` makes, or None for any other step."""
    if type(expr) is not steps.ResetIndex:
        return None
    return 0 if expr.operand("drop") else int(expr.frame._meta.index.nlevels)


def renamed(frame: Expr, labels: dict[Any, Any]) -> Expr:
    return steps.RenameFrame(frame, labels)


def may_drop_rows(expr: Expr) -> bool:
    return isinstance(expr, _DROPPING_ROWS)


def adds_nothing(expr: Expr) -> bool:
    """Whether the step gives only rows and columns that its one input has."""
    return isinstance(expr, (*_DROPPING_ROWS, OptimizerBarrier, Repartition, steps.Projection))


def is_row_by_row(expr: Expr) -> bool:
    """Whether the step gives one row for each row of its one input."""
    return isinstance(expr, steps.Elemwise) and "frame" in expr._parameters


def concatenated(expr: Expr) -> list[Expr] | None:
    """Return the inputs of a ``concat``, or None for any other step."""
    return expr.dependencies() if isinstance(expr, Concat) else None


def untouched_columns(expr: Expr) -> dict[Any, Any] | None:
    """Map the columns that a step leaves as they are to their labels after it.

    Return None unless the step is known to keep each row in its partition and in order.
    """
    kind = type(expr)
    if kind not in _KEEPING_ROWS + _RELABELING or expr.ndim != 2 or expr.frame.ndim != 2:
        return None
    if kind is steps.Assign:
        return {label: label for label in expr.columns if label not in expr.keys}
    if kind in _RELABELING:
        return dict(zip(expr.frame.columns, expr.columns, strict=True))
    return {label: label for label in expr.columns}


def method_name(expr: Expr) -> str:
    """Return what a user calls a step, such as ``map_partitions``."""
    if isinstance(expr, groupby.GroupByBase):
        return "groupby"
    if {"accessor", "attr"} <= set(expr._parameters):
        return f"{expr.accessor}.{expr.attr}"
    name = type(expr).__name__
    words = re.findall("[A-Z]+[a-z0-9]*", name.removesuffix("Align"))
    plain = [x for x in words if x not in ("Frame", "Series", "Blockwise")] or words
    whole = "".join(plain).lower()
    return _METHOD_NAMES.get(name, whole if hasattr(pd.Series, whole) else "_".join(plain).lower())


def aligns_by_index(expr: Expr) -> bool:
    return isinstance(expr, steps.MaybeAlignPartitions)


def relabels_by_position(expr: Expr) -> bool:
    """Whether the step only gives new names to its input's columns or index."""
    is_named = type(expr) is steps.RenameSeries and is_scalar(expr.operand("index"))
    return is_named or type(expr) in (*_RELABELING, steps.ToFrame, steps.RenameAxis)


def as_frame(expr: Expr, label: Any) -> Expr:
    """Return a frame as it is, and a Series as a frame with this label."""
    return expr if expr.ndim == 2 else steps.ToFrame(expr, label)


def with_columns(frame: Expr, columns: Mapping[Any, Expr]) -> Expr:
    """Return a frame with these Series assigned, whose partitions must have its rows."""
    pairs = [part for pair in columns.items() for part in pair]
    return steps.Assign(frame, *pairs) if pairs else frame


def concat_along_rows(expr: Expr) -> list[Expr] | None:
    """Return the inputs of a ``concat`` that gives their partitions in turn, or else None."""
    if type(expr) is not Concat or expr.axis != 0 or expr.interleave_partitions:
        return None
    return expr.dependencies() if expr._kwargs.keys() <= {"ignore_index", "sort"} else None


def ignores_index(expr: Expr) -> bool:
    """Whether a step such as a ``concat`` or a sort numbers its rows afresh."""
    if isinstance(expr, Concat):
        return bool(expr._kwargs.get("ignore_index"))
    return "ignore_index" in expr._parameters and bool(expr.operand("ignore_index"))


def keeps_index(distinct: Expr) -> bool:
    return type(distinct) is DropDuplicates and not ignores_index(distinct)


def frames_read(expr: Expr) -> list[Expr]:
    """Return those of a step's inputs that are frames or Series, and not totals or delayed."""
    delayed = steps._DelayedExpr | steps.DelayedsExpr
    return [x for x in expr.dependencies() if not isinstance(x, delayed) and x.ndim]


def picks_some_rows(expr: Expr) -> bool:
    """Whether the step gives some of its input's rows, each once and unchanged."""
    return isinstance(
        expr, steps.Query | steps.DropnaSeries | steps.Head | steps.Tail | NLargest | Loc
    )


def only_picks_rows(expr: Expr) -> bool:
    """Whether the step gives some or all of its input's rows, each once and in any order."""
    keeps_all = isinstance(expr, SortValues | ShuffleBase | steps.ArrowStringConversion)
    return keeps_all or picks_some_rows(expr)
