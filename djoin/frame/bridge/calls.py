"""The logical plan of a call of djoin's: a join, a repartition, or a sink such as a write."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import pandas as pd

from djoin.compat.expr import meta_of
from djoin.frame.bridge.columns import ColumnMaker, cast, ref, shows_loose_integers
from djoin.frame.bridge.relations import Translated
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.join import JoinExpr
from djoin.frame.expr.repartition import RepartitionExpr
from djoin.frame.expr.sink import SinkExpr
from djoin.frame.schema.batch import as_series
from djoin.frame.schema.output import OutputColumn
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, from_pandas
from djoin.kernels.columns.printed import widened_as_printed
from djoin.kernels.keys.domains import key_type, kind_of_type
from djoin.kernels.keys.near_miss import ignoring
from djoin.kernels.keys.normalized_keys import decoded
from djoin.plan import logical
from djoin.plan.float_keys import widened_keys
from djoin.plan.logical import ColumnId, LogicalNode
from djoin.plan.scalar.expressions import ColumnRef, Constant, Expression, FunctionCall, columns_of
from djoin.plan.spec import SIDES, Field, Level, WindowTotal
from djoin.storage.source import dtypes_of
from djoin.storage.text.types import TEXT

_BOOL = np.dtype(bool)


def plan_of_call(call: CallExpr, maker: ColumnMaker, inputs: Sequence[Translated]) -> Translated:
    """Return a call's plan, given those of its frames."""
    match call:
        case JoinExpr():
            return _join(call, maker, inputs)
        case RepartitionExpr():
            dtypes = dtypes_of(meta_of(call))
            rows = _as_declared(call, 0, maker, inputs[0], dtypes)
            node, columns = maker.as_columns(rows, dtypes)
            keys = tuple(columns[key] for key in call.call.keys)
            refs = {x: ColumnRef(columns[x], rows.fields[x].dtype) for x in dtypes}
            return Translated(logical.Repartition((node,), keys, call.call.target), refs)
        case SinkExpr():
            return Translated(_sink(call, maker, inputs), {})
        case _:
            raise logical.unknown_node(call)


def _as_declared(
    call: CallExpr, position: int, maker: ColumnMaker, rows: Translated, read: Collection[Field]
) -> Translated:
    """Return an input with the fields that a call reads, in the dtypes that it was bound to."""
    node, fields = maker.with_index(rows) if Level(0) in read else rows
    dtypes = dtypes_of(meta_of(call.frames[position]))
    others = (x for x in read if not shows_loose_integers(fields[x], dtypes[x]))
    return Translated(node, {**fields, **{x: cast(fields[x], dtypes[x]) for x in others}})


def _sink(sink: SinkExpr, maker: ColumnMaker, frames: Sequence[Translated]) -> LogicalNode:
    read = sink.call.fields
    inputs = [_as_declared(sink, i, maker, rows, read[i]) for i, rows in enumerate(frames)]
    return logical.Sink(
        tuple(node for node, _ in inputs),
        outputs=[[rows.fields[x] for x in own] for rows, own in zip(inputs, read, strict=True)],
        exposure=logical.Exposure.PARTITIONS,
        sized_by=columns_of(value for _, fields in inputs for value in fields.values()),
        consumer=sink.call.consumer,
    )


def _join(join: JoinExpr, maker: ColumnMaker, sides: Sequence[Translated]) -> Translated:
    call, inputs, columns, given = join.call, [], [], []
    for side in SIDES:
        read = [*call.keys[side], *call.schema.fields(side)]
        given.append(rows := _as_declared(join, side, maker, sides[side], read))
        node, own = maker.as_columns(rows, read)
        inputs.append(node)
        columns.append(own)
    marks = {}
    for side in SIDES:
        has_objects = any(column.dtype == object for column in columns[side].values())
        if call.spec.is_merge and call.spec.may_lack(side) and has_objects:
            marks[side] = maker.column("matched", _BOOL)
            inputs[side] = logical.Project((inputs[side],), marks[side], Constant(True, _BOOL))
    outputs: dict[Field, OutputColumn] = {x.label: x for x in call.schema.columns}
    outputs |= {Level(i): level for i, level in enumerate(call.schema.levels)}
    fields: dict[Field, Expression] = {}
    made, all_null, totals = {}, set(), dict[ColumnId, WindowTotal]()
    for field, output in outputs.items():
        sources = {side: columns[side][source] for side, source in output.sources.items()}
        column = next(iter(sources.values())) if len(sources) == 1 and not output.total else None
        shown = [given[side].fields[source] for side, source in output.sources.items()]
        loose = (x.dtype for x in shown if shows_loose_integers(x, output.dtype))
        dtype = output.dtype if output.total else next(loose, output.dtype)
        if column is None or not _same_physical_type(column.dtype, output.dtype):
            column = maker.column(field, output.dtype)
            made[column] = sources
            all_null |= {column} if output.all_null else set()
            totals |= {column: output.total} if output.total else {}
        fields[field] = value = ColumnRef(column, dtype)
        if column.dtype == object and len(sources) == 1 and (mark := marks.get(min(sources))):
            args = value, ref(mark)
            fields[field] = FunctionCall("comparable", _nan_if_missing, args, dtype, str(value))
    keys = [[columns[s][key] for key in call.keys[s]] for s in SIDES]
    widened = widened_keys(call.spec, [[key_type(x.dtype) for x in own] for own in keys])
    (left, left_keys), (right, right_keys) = (
        _keys(maker, inputs[s], keys[s], call.spec.ignore, widened[s]) for s in SIDES
    )
    tested = call.test.columns if call.test else ()
    dtypes = [dtypes_of(meta_of(frame)) for frame in join.frames] if tested else []
    refs = [ColumnRef(columns[side][field], dtypes[side][field]) for side, field in tested]
    node = logical.Join(
        (left, right),
        keys=(left_keys, right_keys),
        domains=call.domains,
        spec=call.spec,
        promise=call.promise,
        call=call,
        made=made,
        all_null=all_null,
        totals=totals,
        tested=[(side, columns[side][field]) for side, field in tested],
        condition=dict(enumerate(call.test.predicates(refs) if call.test else ())),
    )
    return Translated(node, fields)


def _nan_if_missing(objects: pd.Series, marks: pd.Series) -> pd.Series:
    """Put NaN in the rows that an outer join has added, as pandas does. A stored None stays."""
    return objects.where(marks.notna(), np.nan)


def _keys(
    maker: ColumnMaker,
    node: LogicalNode,
    keys: list[ColumnId],
    ignore: Sequence[str],
    widened: Collection[int],
) -> tuple[LogicalNode, tuple[ColumnId, ...]]:
    """Return an input and its keys, with a new column for each key that is relaxed or widened.

    So the strategies and the filters see only equal keys, and no layout of the old column.
    """
    for i, key in enumerate(keys):
        kind = kind_of_type(key_type(key.dtype))
        convert: Callable[[Column], Column]
        dtype: Dtype
        if i in widened:
            convert, dtype = widened_as_printed, np.dtype(np.float64)
        elif ignore and kind in ("text", None):
            convert = partial(ignoring, ignore)
            dtype = TEXT if kind else np.dtype(object)
        else:
            continue
        keys[i] = maker.column(key.name, dtype)
        func = partial(_converted, convert, dtype)
        value = FunctionCall("comparable", func, (ColumnRef(key, key.dtype),), dtype)
        node = logical.Project((node,), keys[i], value)
    return node, tuple(keys)


def _converted(convert: Callable[[Column], Column], dtype: Dtype, keys: pd.Series) -> pd.Series:
    return as_series(convert(decoded(from_pandas(keys))), dtype)


def _same_physical_type(first: Dtype, second: Dtype) -> bool:
    type_ = arrow_type(first)
    return bool(type_ == arrow_type(second) and (type_ is not None or first == second))
