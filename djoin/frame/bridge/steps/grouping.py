"""What the steps that group rows share: their input, their keys, and the aggregate node."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.compat import operations
from djoin.compat.expr import Expr, meta_of
from djoin.frame.bridge.columns import ColumnMaker, ref
from djoin.frame.bridge.relations import (
    DaskInput,
    Hidden,
    LeftToDask,
    Scope,
    Translated,
    View,
    labels_of,
)
from djoin.kernels.columns.arrays import Dtype, arrow_type
from djoin.plan.logical import Aggregate, Measure, Sort, usual_order
from djoin.plan.scalar.expressions import ColumnRef, Expression
from djoin.plan.scalar.functions import value_kind
from djoin.plan.spec import Field


def rows_to_group(
    frame: Expr, scope: Scope, keys: Sequence[Expr] = ()
) -> tuple[View | DaskInput, list[Field]]:
    """Return a frame with these Series beside its columns, and their fields.

    Dask's own totals and distincts go wrong, so they are planned even where Dask makes their input.
    """
    try:
        view = scope.view_of(frame)
        hidden = {
            Hidden(str(meta_of(key).name or "a key"), i): scope.values_of(key, view)
            for i, key in enumerate(keys)
        }
        return view.with_columns(hidden), list(hidden)
    except LeftToDask:
        labels = labels_of(frame)
        if len(set(labels)) < len(labels) or (keys and any(type(x) is tuple for x in labels)):
            raise
        named = {f"djoin key {i}": key for i, key in enumerate(keys)}
        whole = operations.with_columns(operations.as_frame(frame, labels[0]), named)
        return DaskInput(whole, [frame, *keys], is_lenient=True), list(named)


def require_key(name: Any, dtype: Dtype) -> None:
    """Raise unless compiled code groups and orders this dtype's values as pandas does."""
    values = dtype.categories.dtype if value_kind(dtype) == "category" else dtype
    if (values is dtype and value_kind(dtype) == "other") or has_nan_values(values):
        raise LeftToDask(f"its key {name} is of {dtype}")


def has_nan_values(dtype: Dtype) -> bool:
    """Whether NaN is a value like any other in this dtype, and not a null."""
    return isinstance(dtype, pd.ArrowDtype) and bool(pa.types.is_floating(arrow_type(dtype)))


def in_usual_order(rows: Translated) -> Translated:
    """Return groups in pandas' order, for a step that takes the first or the last of some rows."""
    order = usual_order(rows.node)
    return Translated(Sort((rows.node,), order), rows.fields) if order else rows


def aggregated(
    maker: ColumnMaker,
    rows: Translated,
    keys: Sequence[Field],
    measures: Mapping[Field, tuple[Measure, Dtype]],
    dropna: Collection[Field] = (),
    count: int = 1,
    is_shown_sorted: bool = False,
) -> Translated:
    """Return an aggregate, whose fields are its keys' and its measures'."""
    node, columns = maker.as_columns(rows, keys)
    made = {field: maker.column(field, dtype) for field, (_, dtype) in measures.items()}
    aggregate = Aggregate(
        (node,),
        keys=tuple(dict.fromkeys(columns.values())),
        measures={made[field]: measure for field, (measure, _) in measures.items()},
        dropna=frozenset(columns[key] for key in dropna),
        count=count,
        is_shown_sorted=is_shown_sorted,
    )
    fields: dict[Field, Expression] = {
        key: ColumnRef(columns[key], rows.fields[key].dtype) for key in keys
    }
    return Translated(aggregate, fields | {field: ref(column) for field, column in made.items()})


def measure_of(measure: Measure, rows: Translated, field: Field) -> Measure:
    return measure if measure.function == "size" else replace(measure, input=rows.fields[field])
