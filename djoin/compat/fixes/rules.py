"""Limits on the rules by which Dask's optimiser rewrites its own steps.

Some of those rules change the result. For ``frame.fillna({"x": 0}).x``, one takes the column first,
and the dict then names rows, so nothing is filled. Here each rule applies only where it is right.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd

from djoin.compat import private_imports
from djoin.compat.expr import Expr
from djoin.compat.top_n import from_all_partitions, without_sorting

with private_imports():
    from dask.dataframe.dask_expr import _expr as steps
    from dask.dataframe.dask_expr._categorical import Categorize
    from dask.dataframe.dask_expr._concat import Concat
    from dask.dataframe.dask_expr._expr import Elemwise, Head, Projection, Tail
    from dask.dataframe.dask_expr._groupby import GroupByApply, GroupByReduction
    from dask.dataframe.dask_expr._reductions import NLargest, Reduction
    from dask.dataframe.dask_expr._rolling import RollingReduction
    from dask.dataframe.dask_expr._shuffle import SetIndex, SetIndexBlockwise, SortValues

# A step's rule for the step that reads it, its *parent*. It gives a new parent, or None.
UpRule = Callable[[Expr, Expr, Any], Expr | None]
DownRule = Callable[[Expr], Expr | None]

_FILLING = steps.Fillna | steps.FillnaAlign | steps.Replace
_ALIGNING = steps.OpAlignPartitions | steps.MethodOperatorAlign
# These may name columns in an argument, which means something else to a Series.
_BY_LABEL = _FILLING | steps.Round | steps.Isin | steps.AsType | steps.ExplodeFrame | NLargest
# These may pair their columns with those of another argument, which the rule leaves whole.
_PAIRING = _ALIGNING | steps.Binop | steps.Clip | steps.Where | steps.Mask


def pushed_down(rule: UpRule, step: Expr, parent: Expr, dependents: Any) -> Expr | None:
    """Return the parent with some of its work moved below the step, if that gives the same rows."""
    # Every rule puts its result in the parent's first operand, whichever the step was.
    if getattr(parent.operands[0], "_name", None) != step._name:
        return None
    # The rules take a new index for a label, though it may be a Series.
    if isinstance(step, SetIndex | SetIndexBlockwise) and len(step.dependencies()) > 1:
        return None
    if isinstance(parent, Projection):
        return _selected(rule, step, parent, dependents)
    # A sort's rule for these drops its options. ``simplified_end`` takes its place.
    return None if isinstance(parent, Head | Tail) else rule(step, parent, dependents)


def _selected(rule: UpRule, step: Expr, selection: Expr, dependents: Any) -> Expr | None:
    """Return a selection over a step that reads fewer columns, if that gives the same rows."""
    labels = selection.operand("columns")
    if isinstance(step, _BY_LABEL) and step.ndim == 2 and selection.ndim == 1:
        narrower = _selected(rule, step, Projection(step, [labels]), dependents)
        return None if narrower is None else Projection(narrower, labels)
    if isinstance(step, NLargest) and step.ndim == 2:
        return steps.plain_column_projection(step, selection, dependents, [step._columns])
    return rule(step, selection, dependents) if _may_narrow(step, selection) else None


def _may_narrow(step: Expr, selection: Expr) -> bool:
    """Whether Dask's rule is right to take the selection's columns before the step."""
    if isinstance(step, _PAIRING):
        has_options = (
            isinstance(step, steps.Binop) and len(step.operands) > 2
        )  # The rule drops them.
        return not has_options and sum(map(_has_many_values, step.operands)) == 1
    if isinstance(step, Concat):  # The rule drops an input, and its rows, if it lacks the columns.
        return all(set(selection.columns) & set(x.columns) for x in step.dependencies())
    if (
        isinstance(step, steps.ResetIndex) and step.frame.ndim == 1
    ):  # It gives the values for any level.
        return bool(selection.columns == step.columns[-1:])
    if isinstance(step, GroupByReduction | GroupByApply):  # It leaves dropped labels in a slice.
        return not (isinstance(step, GroupByApply) and step._slice is not None)
    if isinstance(step, Reduction):  # A frame, as of ``corr`` or ``mode``, mixes its columns.
        return bool(step.ndim == 1 and selection.ndim == 0)
    if isinstance(step, SortValues):  # A user's function may read any column.
        return step.operand("sort_function") is None
    if isinstance(step, steps.Isin):  # pandas can't test no columns against a dict.
        return bool(selection.columns)
    return not isinstance(step, Categorize | RollingReduction)


def _has_many_values(operand: Any) -> bool:
    return bool(operand.ndim) if isinstance(operand, Expr) else pd.api.types.is_list_like(operand)


def simplified_length(rule: DownRule, length: Expr) -> Expr | None:
    return None if _has_unlike_inputs(length.frame) else rule(length)


def simplified_end(rule: DownRule, end: Expr) -> Expr | None:
    """Move a ``head`` or ``tail`` below a row-wise step, or unite it with a sort."""
    step = end.frame
    if type(end) not in (Head, Tail) or _has_unlike_inputs(step):
        return None
    if not isinstance(step, Elemwise):
        # Of two heads in a row, Dask's rule would forget how many partitions the first reads.
        return without_sorting(end)
    operands = [
        type(end)(x, *end.operands[1:]) if _has_rows(x) else x  # Not the values of an ``isin``.
        for x in step.operands
    ]
    return type(step)(*operands)


def lowered_end(rule: DownRule, end: Expr) -> Expr | None:
    lowered = from_all_partitions(end) if type(end) in (Head, Tail) else None
    return rule(end) if lowered is None else lowered


def in_selected_order(total: Callable[..., Any], groups: Any, *args: Any, **options: Any) -> Any:
    """Return a total of some groups, with its columns in the order that they were selected in."""
    result = total(groups, *args, **options)
    if result.ndim == 1 or not isinstance(groups._slice, list):
        return result
    return result[[label for label in groups._slice if label in result.columns]]


def _has_rows(operand: Any) -> bool:
    return isinstance(operand, Expr) and not isinstance(operand, steps._DelayedExpr)


def _has_unlike_inputs(step: Expr) -> bool:
    """Whether a row-wise step reads a total, or inputs that different filters have passed."""
    inputs = filter(_has_rows, step.operands if isinstance(step, Elemwise) else [])
    return len({_first_with_the_rows(x)._name for x in inputs}) > 1


def _first_with_the_rows(step: Expr) -> Expr:
    while isinstance(step, Elemwise) and (inputs := [x for x in step.dependencies() if x.ndim]):
        step = inputs[0]
    return step
