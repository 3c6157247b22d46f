"""The steps of Dask's that a pipeline can take over, in the planner's terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import pandas as pd

from djoin.compat import operations
from djoin.compat.expr import Expr, OptimizerBarrier, identity_of, input_of, meta_of
from djoin.compat.operations import GroupBy, groupby_of
from djoin.compat.top_n import Limit, TopNExpr, without_sorting
from djoin.frame.expr.sizes import estimate
from djoin.frame.scalar.row_expressions import Translator
from djoin.kernels.columns.arrays import arrow_type
from djoin.plan.logical import (
    AggregateFunction,
    Filter,
    LogicalNode,
    Measure,
    Predicate,
    SortLimit,
    TopN,
)
from djoin.plan.scalar.expressions import ColumnRef, Constant, Expression, FunctionCall, conjuncts
from djoin.plan.scalar.functions import value_kind

# Takes the input's logical plan, and a function that states an expression in that plan's columns.
NodeMaker = Callable[[LogicalNode, Callable[[Expression], Expression]], LogicalNode]

_SORT_OPTIONS = {"by", "ascending", "na_position", "kind"}
_NUMERIC = ("number", "bool")


@dataclass(frozen=True)
class Grouping:
    """The keys and the totals of a ``groupby``, and its options of those names."""

    keys: Sequence[Expression]
    measures: Sequence[Measure]
    dropna: bool
    sort: bool


@dataclass(frozen=True)
class RecognizedStep:
    """One step on a frame's rows.

    Its expressions name a column by its frame's identity and its label. That frame is the input, or
    one before it with the same rows. ``kept`` maps the labels of the columns that pass unchanged to
    their labels in the input. ``parts`` has the identities of the Series that the step reads.
    """

    kept: Mapping[Any, Any] = field(default_factory=dict)
    assigned: Mapping[Any, Expression] = field(default_factory=dict)
    node: NodeMaker | None = None  # If the step drops rows, or puts them in another order.
    moves_rows: bool = False  # To other partitions, with their index.
    aggregate: Grouping | None = None
    parts: frozenset[str] = frozenset()


def input_of_step(expr: Expr) -> Expr | None:
    """Return the frame that an expression works on, if it is of a kind that may be a step."""
    if found := groupby_of(expr):
        return found.frame
    if isinstance(top := without_sorting(expr), TopNExpr):
        return input_of(top)
    is_step = (
        not isinstance(expr, OptimizerBarrier) and operations.untouched_columns(expr) is not None
    )
    return input_of(expr) if is_step else None


def step_of(expr: Expr, scope: Sequence[Expr]) -> RecognizedStep | None:
    """Translate an expression. ``scope`` has its input, and earlier frames with the same rows."""
    frames = {identity_of(frame): frame for frame in scope}

    def column_of(frame: Expr, label: Any) -> ColumnRef | None:
        is_known = identity_of(frame) in frames and label in frame.columns
        return (
            ColumnRef((identity_of(frame), label), meta_of(frame)[label].dtype)
            if is_known
            else None
        )

    def may_hold_nulls(ref: ColumnRef) -> bool:
        found = estimate(frames[ref.column[0]])
        return found is None or found.columns[ref.column[1]].may_hold_nulls

    if not _has_plain_labels(scope[0]):
        return None
    if isinstance(top := without_sorting(expr), TopNExpr):
        return _top_n(expr, top.limit, partial(column_of, scope[0]))
    translator = Translator(column_of, may_hold_nulls)
    if found := groupby_of(expr):
        aggregate = _aggregate(found, meta_of(expr), translator, lambda x: column_of(scope[0], x))
        step = RecognizedStep(aggregate=aggregate) if aggregate else None
    else:
        step = _row_step(expr, translator) if _has_plain_labels(expr) else None
    return step and replace(step, parts=frozenset(translator.parts))


def _has_plain_labels(frame: Expr) -> bool:
    labels = meta_of(frame).columns
    return bool(labels.nlevels == 1 and labels.is_unique)


def _row_step(expr: Expr, translator: Translator) -> RecognizedStep | None:
    kept = {new: old for old, new in (operations.untouched_columns(expr) or {}).items()}
    if (mask := operations.predicate_of(expr)) is not None:
        predicate = translator.expression(mask)
        if predicate is None or value_kind(predicate.dtype) != "bool":
            return None
        return RecognizedStep(kept, node=partial(_filter, predicate))
    assigned = {}
    for label, value in operations.assignments(expr).items():
        dtype, found = meta_of(expr)[label].dtype, None
        if isinstance(value, Expr):
            found = translator.expression(value)
        elif pd.api.types.is_scalar(value) and arrow_type(dtype) is not None:
            found = Constant(value, dtype)
        if found is None or found.dtype != dtype:
            return None
        assigned[label] = (
            replace(found, label=str(label)) if isinstance(found, FunctionCall) else found
        )
    return RecognizedStep(kept, assigned)


def _filter(
    predicate: Expression, rows: LogicalNode, bound: Callable[[Expression], Expression]
) -> LogicalNode:
    return Filter((rows,), tuple(map(Predicate, conjuncts(bound(predicate)))))


def _top_n(
    end: Expr, limit: Limit, column: Callable[[Any], ColumnRef | None]
) -> RecognizedStep | None:
    """Translate the ``head`` or ``tail`` of a sort by flat columns, in pandas' own order."""
    options = dict(limit.options or {})
    is_plain = limit.sort is pd.DataFrame.sort_values and not options.pop("ignore_index", False)
    found = list(map(column, options["by"])) if is_plain else []
    keys = [key for key in found if key and value_kind(key.dtype) not in ("other", "category")]
    if not keys or keys != found or limit.count < 0 or options.keys() - _SORT_OPTIONS:
        return None
    order = SortLimit(limit.count, limit.from_end, options["ascending"], options["na_position"])
    return RecognizedStep(
        kept={label: label for label in end.columns},
        node=lambda rows, bound: TopN((rows,), list(map(bound, keys)), order),
        moves_rows=True,
        parts=frozenset([identity_of(input_of(end))]),
    )


def _aggregate(
    found: GroupBy, meta: Any, translator: Translator, column: Callable[[Any], ColumnRef | None]
) -> Grouping | None:
    if found.measures is None or found.split_out not in (None, 1):
        return None
    keys = [translator.expression(x) if isinstance(x, Expr) else column(x) for x in found.keys]
    known = [key for key in keys if key and value_kind(key.dtype) not in ("other", "category")]
    measures = [
        Measure(cast(AggregateFunction, function), None if function == "size" else column(label))
        for function, label in found.measures
    ]
    dtypes = [meta.dtype] if meta.ndim == 1 else list(meta.dtypes)
    fits = len(known) == len(keys) == meta.index.nlevels and len(measures) == len(dtypes)
    if not (fits and all(map(_is_exact, measures))):
        return None
    return Grouping(known, measures, found.dropna, found.sort)


def _is_exact(measure: Measure) -> bool:
    """Whether compiled code gives what pandas does."""
    if measure.input is None:
        return measure.function == "size"
    kind = value_kind(measure.input.dtype)
    if measure.function == "count":
        return kind not in ("other", "category")
    is_plain = not isinstance(measure.input.dtype, pd.ArrowDtype)
    return is_plain and kind in (
        (*_NUMERIC, "time") if measure.function in ("min", "max") else _NUMERIC
    )
