"""The steps that leave each row in its partition: selections, assignments, filters and concats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat import operations
from djoin.compat.expr import Expr, input_of, meta_of
from djoin.compat.row_operations import frame_operation
from djoin.frame.bridge.columns import ColumnMaker, cast, ref
from djoin.frame.bridge.relations import (
    DaskInput,
    LeftToDask,
    Mask,
    Relation,
    Scope,
    Translated,
    View,
    column_dtypes,
    columns_in,
    labels_of,
    levels_in,
    visible,
)
from djoin.frame.expr.inputs import in_memory, parquet_behind, under_selections
from djoin.frame.scalar.frame_steps import frame_step
from djoin.kernels.columns.arrays import Dtype, arrow_type, has_unknown_categories
from djoin.plan.logical import Filter, Predicate, Union, usual_order
from djoin.plan.scalar.expressions import Constant, Expression, FunctionCall, conjuncts
from djoin.plan.scalar.functions import value_kind
from djoin.plan.spec import Field, Level
from djoin.storage.source import dtypes_of


def selection(expr: Expr, scope: Scope) -> View | None:
    """Recognise a step that picks some columns, or gives them other labels."""
    if operations.relabels_by_position(expr):
        below = scope.view_of(input_of(expr))
        return View(below.relation, dict(zip(labels_of(expr), below.columns.values(), strict=True)))
    if not (operations.only_picks_columns(expr) and expr.ndim == 2):
        return None
    below = scope.view_of(input_of(expr))
    if not below.columns.keys() >= set(labels := labels_of(expr)):
        raise LeftToDask("it picks a group of columns by the first part of their labels")
    return View(below.relation, {label: below.columns[label] for label in labels})


def assignment(expr: Expr, scope: Scope) -> View | None:
    if not (assigned := operations.assignments(expr)):
        return None
    below, columns = scope.view_of(input_of(expr)), {}
    if meta_of(expr).columns.nlevels > 1:
        raise LeftToDask("its frame's labels have several levels")
    for label, value in assigned.items():
        dtype = meta_of(expr)[label].dtype
        if isinstance(value, Expr):
            columns[label] = scope.values_of(value, below)
        elif pd.api.types.is_scalar(value) and arrow_type(dtype) is not None:
            columns[label] = Constant(value, dtype)
        else:
            raise LeftToDask(f"{label} is given a {type(value).__name__}")
    return below.with_columns(labelled(columns))


def labelled(columns: Mapping[Any, Expression]) -> dict[Any, Expression]:
    """Return some columns, of which ``explain`` calls each computed one by its label."""
    return {
        label: replace(x, label=str(label)) if isinstance(x, FunctionCall) and not x.label else x
        for label, x in columns.items()
    }


def filter_(expr: Expr, scope: Scope) -> Relation | None:
    if (mask := operations.predicate_of(expr)) is None:
        return None
    below = scope.view_of(input_of(expr))
    return filtered(expr, below, scope.values_of(mask, below))


def on_whole_frame(expr: Expr, scope: Scope) -> View | Relation | None:
    """Recognise a row-wise method of a DataFrame, such as ``query``, ``dropna`` or ``astype``."""
    if (operation := frame_operation(expr)) is None or expr.ndim != 2:
        return None
    below = scope.view_of(operation.frame)
    if (step := frame_step(expr, below.columns, scope.translator(below))) is None:
        raise LeftToDask("it has a part that isn't row-wise, or whose dtype depends on the rows")
    columns, predicate = step
    view = View(below.relation, labelled(columns))
    return filtered(expr, view, predicate) if predicate else view


def filtered(expr: Expr, below: View, predicate: Expression) -> Relation:
    """Return the relation of a step that keeps those of a view's rows which pass a predicate."""
    if value_kind(predicate.dtype) != "bool":
        raise LeftToDask(f"its mask is of {predicate.dtype}")
    parts = {Mask("a mask", i): part for i, part in enumerate(conjuncts(predicate))}
    return Relation(
        expr,
        [below.with_columns(parts)],
        _filter,
        below.dtypes,
        is_row_step=True,
        is_sorted=below.relation.is_sorted,
    )


def _filter(maker: ColumnMaker, rows: Translated) -> Translated:
    masks = [value for field, value in rows.fields.items() if isinstance(field, Mask)]
    # A mask that is an assigned column may have parts of its own.
    predicates = tuple(Predicate(part) for mask in masks for part in conjuncts(mask))
    return Translated(Filter((rows.node,), predicates), visible(rows.fields))


def reset_index(expr: Expr, scope: Scope) -> Relation | None:
    if (count := operations.index_made_columns(expr)) is None:
        return None
    below, labels = scope.view_of(input_of(expr)), labels_of(expr)
    dtypes = [*list(column_dtypes(expr).values())[:count], *below.dtypes.values()]
    return Relation(
        expr,
        [below],
        partial(_reset_index, labels, count),
        dict(zip(labels, dtypes, strict=True)),
        is_row_step=True,
        is_sorted=below.relation.is_sorted,
    )


def _reset_index(
    labels: Sequence[Any], count: int, maker: ColumnMaker, rows: Translated
) -> Translated:
    rows = maker.with_index(rows) if count else rows
    values = [*list(levels_in(rows.fields).values())[:count], *columns_in(rows.fields).values()]
    fields: dict[Field, Expression] = dict(zip(labels, values, strict=True))
    rows = Translated(rows.node, fields)
    return maker.with_index(rows) if rows.node.is_ordered or usual_order(rows.node) else rows


def concat(expr: Expr, scope: Scope) -> Relation | None:
    if operations.concatenated(expr) is None:
        return None
    if (frames := operations.concat_along_rows(expr)) is None:
        raise LeftToDask("it aligns its inputs by their index")
    if any(frame.ndim != expr.ndim for frame in frames):
        raise LeftToDask("it mixes frames and Series")
    dtypes, keeps_index = column_dtypes(expr), not operations.ignores_index(expr)
    levels = _level_dtypes(expr) if keeps_index else {}
    for frame in frames:
        if keeps_index and _level_dtypes(frame) != levels:
            raise LeftToDask("its inputs' indexes are of different types")
        own = (
            column_dtypes(frame) if expr.ndim == 2 else dict.fromkeys(dtypes, meta_of(frame).dtype)
        )
        for label, dtype in dtypes.items():
            is_category = "category" in (value_kind(dtype), value_kind(own.get(label, dtype)))
            if is_category and (own.get(label) != dtype or has_unknown_categories(dtype)):
                raise LeftToDask(f"its inputs may have different categories in {label}")
    inputs = [_concat_input(frame, scope) for frame in frames]
    return Relation(expr, inputs, partial(_union, dtypes | levels, expr.ndim == 1), dtypes)


def _level_dtypes(frame: Expr) -> dict[Field, Dtype]:
    return {x: dtype for x, dtype in dtypes_of(meta_of(frame)).items() if isinstance(x, Level)}


def _concat_input(frame: Expr, scope: Scope) -> View | DaskInput:
    try:
        return scope.view_of(frame)
    except LeftToDask:
        source = under_selections(frame)[0]
        if frame.ndim == 2 and (in_memory(source) is not None or parquet_behind(source)):
            return DaskInput(frame, [frame])  # Its dtypes are sure to be as Dask has them.
        raise


def _union(
    dtypes: Mapping[Field, Dtype], is_series: bool, maker: ColumnMaker, *inputs: Translated
) -> Translated:
    nodes, sources = [], []
    for rows in inputs:
        rows = maker.with_index(rows) if Level(0) in dtypes else rows
        own = dict(rows.fields)
        if is_series:  # Their names may differ.
            own |= dict(zip(dtypes, columns_in(own).values(), strict=False))
        values = {
            field: cast(own[field], dtype) if field in own else Constant(np.nan, dtype)
            for field, dtype in dtypes.items()
        }
        node, columns = maker.as_columns(Translated(rows.node, values), dtypes)
        nodes.append(node)
        sources.append(columns)
    made = {field: maker.column(field, dtype) for field, dtype in dtypes.items()}
    union = Union(tuple(nodes), {made[x]: [own[x] for own in sources] for x in dtypes})
    return Translated(union, {field: ref(column) for field, column in made.items()})
