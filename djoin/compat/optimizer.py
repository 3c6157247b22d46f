"""What djoin's pass needs to walk an expression, rebuild its steps, and keep them in place."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from djoin.compat import private_imports
from djoin.compat.expr import DjoinExpr, Expr, OptimizerBarrier, columns_wanted, graph_if_lowered
from djoin.compat.operations import groupby_of
from djoin.compat.row_operations import is_row_wise
from djoin.compat.takeover import note_fallback, noted_fallback

with private_imports():
    from dask._expr import Expr as BaseExpr
    from dask._expr import FinalizeCompute, _ExprSequence
    from dask.dataframe.dask_expr import _expr as operations
    from dask.dataframe.dask_expr import _reductions as reductions
    from dask.dataframe.dask_expr._shuffle import BaseSetIndexSortValues, divisions_lru
    from dask.dataframe.dask_expr.io.parquet import ToParquet

Simplify = Callable[[Expr], Expr]

_PICKERS = (operations.Partitions, operations.Head, operations.Tail)
_TOTAL_NAMES = ("Len", "Size", "Sum", "Count", "Mean", "Min", "Max", "Any", "All", "Var")
_IN_ANY_ORDER = ("size", "count", "sum", "mean", "min", "max", "var", "std", "nunique")
_TOTALS = {getattr(reductions, name) for name in _TOTAL_NAMES}


def simplified(expr: Expr) -> Expr:
    """Return the expression as a compute would first rewrite it."""
    return expr.simplify()


def simplified_together(exprs: Sequence[Expr], simplify: Simplify) -> list[Expr]:
    """Simplify some expressions as one, so that what they share stays shared."""
    return list(simplify(_ExprSequence(*exprs)).operands)


def inputs_first(
    root: Expr, inputs_of: Callable[[Expr], list[Expr]] = lambda expr: expr.dependencies()
) -> Iterator[Expr]:
    """Give the expression and all below it once, each after its inputs."""
    seen: set[str] = set()
    stack = [(root, False)]
    while stack:
        expr, is_ready = stack.pop()
        if is_ready:
            yield expr
        elif expr._name not in seen:
            seen.add(expr._name)
            stack += [(expr, True), *((below, False) for below in inputs_of(expr))]


def with_new_inputs(expr: Expr, new: Mapping[str, Expr]) -> Expr:
    """Return the step over other inputs that have the same rows. ``new`` is by identity."""
    if not any(new.get(x._name, x)._name != x._name for x in expr.dependencies()):
        return expr
    operands = [new.get(x._name, x) if isinstance(x, BaseExpr) else x for x in expr.operands]
    result = type(expr)(*operands)
    if noted := noted_fallback(expr):
        note_fallback(result, *noted)
    if isinstance(expr, BaseSetIndexSortValues):
        _keep_sampled_divisions(expr, result)
    return result


def _keep_sampled_divisions(old: Any, new: Any) -> None:
    """Give a sort the divisions that were sampled for it, which a user may have seen."""
    columns = [x.other if hasattr(type(x), "other") else x.frame[x.by[0]] for x in (old, new)]
    for key in [key for key in divisions_lru if key[0] == columns[0]._name]:
        divisions_lru[columns[1]._name, *key[1:]] = divisions_lru[key]


class FilterInPlace(operations.Blockwise):  # type: ignore[misc]
    """A ``frame[mask]`` that Dask's optimiser doesn't know for a filter, and so doesn't move.

    It would merge two filters, so that the second sees rows which the first drops. It would also
    move one to where the mask means something else: below an ``astype`` or a ``reset_index``, or
    with a mask that depends on other rows, below a sort or a merge.
    """

    _parameters = ["frame", "predicate"]
    operation = operator.getitem
    __dask_graph__ = graph_if_lowered

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        if (wanted := columns_wanted(self, parent, dependents)) is None:
            return None
        labels = [label for label in self.columns if label in wanted] or self.columns[:1]
        if labels == self.columns:
            return None
        return type(parent)(FilterInPlace(self.frame[labels], self.predicate), *parent.operands[1:])


def in_place(expr: Expr, above_pipeline: bool) -> Expr:
    """Return a filter as one that stays where it is, unless Dask can safely gain by moving it."""
    if type(expr) is not operations.Filter:
        return expr
    below = expr.frame
    stays = above_pipeline and isinstance(below, operations.Blockwise | DjoinExpr)
    while not stays and isinstance(below, operations.Blockwise) and "frame" in below._parameters:
        stays, below = isinstance(below, operations.ResetIndex | operations.AsType), below.frame
    return FilterInPlace(*expr.operands) if stays or not _tests_each_row(expr) else expr


def _tests_each_row(filter_: Expr) -> bool:
    """Whether a filter's mask for a row depends only on that row of the filtered frame."""

    def inputs(expr: Expr) -> list[Expr]:
        found = expr.dependencies()[: 1 if type(expr) is operations.Isin else None]
        return [x for x in found if x._name != filter_.frame._name]

    return all(map(is_row_wise, inputs_first(filter_.predicate, inputs)))


def picks_partitions(expr: Expr) -> bool:
    """Whether the step reads only some of its input's partitions."""
    return isinstance(expr, _PICKERS)


def totals_in_any_order(expr: Expr) -> bool:
    """Whether the step reduces rows to a result that their order and partitions don't affect."""
    if (found := groupby_of(expr)) is not None:
        by_columns = (isinstance(key, BaseExpr) or key in found.frame.columns for key in found.keys)
        in_any_order = all(function in _IN_ANY_ORDER for function, _ in found.measures)
        return all(by_columns) and in_any_order and not _may_be_text(expr._meta)
    return type(expr) in _TOTALS and not (
        type(expr) is reductions.Sum and _may_be_text(expr.frame._meta)
    )


def _may_be_text(meta: Any) -> bool:
    """Whether any column may hold text or lists, whose sum is in the order of the rows."""
    return any(map(pd.api.types.is_string_dtype, meta.dtypes if meta.ndim == 2 else [meta.dtype]))


def writes_in_order(expr: Expr) -> bool:
    """Whether the step writes a file for each partition, however many there are."""
    return type(expr) is ToParquet


def is_by_partition(expr: Expr) -> bool:
    """Whether each of the step's partitions is made from its inputs' of the same number."""
    return isinstance(expr, operations.Blockwise)


def is_step_on_frames(expr: Expr) -> bool:
    """Whether this is one of Dask's steps on frames, and not a wrapper, a graph or a literal."""
    wrappers = FinalizeCompute, OptimizerBarrier, operations.Fused, operations._DelayedExpr
    return isinstance(expr, operations.Expr) and not isinstance(expr, wrappers)


def is_fused(expr: Expr) -> bool:
    """Whether this is several steps that Dask has fused, which know their inputs by name."""
    return isinstance(expr, operations.Fused)


def is_index(expr: Expr) -> bool:
    return type(expr) is operations.Index


def is_length(expr: Expr) -> bool:
    return type(expr) is reductions.Len
