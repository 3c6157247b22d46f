"""The logical plan of a call of djoin's: a join, a repartition, or a sink such as a write."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
import pandas as pd

from djoin.compat.expr import meta_of
from djoin.frame.bridge.columns import ColumnMaker, cast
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
from djoin.plan.scalar.expressions import ColumnRef, Expression, FunctionCall, columns_of
from djoin.plan.spec import SIDES, Field, Level
from djoin.storage.source import dtypes_of
from djoin.storage.text.types import TEXT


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
            refs = {field: ColumnRef(columns[field], dtype) for field, dtype in dtypes.items()}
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
    return Translated(node, {**fields, **{x: cast(fields[x], dtypes[x]) for x in read}})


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
    call, inputs, columns = join.call, [], []
    for side in SIDES:
        read = [*call.keys[side], *call.schema.fields(side)]
        node, own = maker.as_columns(_as_declared(join, side, maker, sides[side], read), read)
        inputs.append(node)
        columns.append(own)
    outputs: dict[Field, OutputColumn] = {x.label: x for x in call.schema.columns}
    outputs |= {Level(i): level for i, level in enumerate(call.schema.levels)}
    fields: dict[Field, Expression] = {}
    made, all_null = {}, set()
    for field, output in outputs.items():
        sources = {side: columns[side][source] for side, source in output.sources.items()}
        column = next(iter(sources.values())) if len(sources) == 1 else None
        if column is None or not _same_physical_type(column.dtype, output.dtype):
            column = maker.column(field, output.dtype)
            made[column] = sources
            all_null |= {column} if output.all_null else set()
        fields[field] = ColumnRef(column, output.dtype)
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
        tested=[(side, columns[side][field]) for side, field in tested],
        condition=dict(enumerate(call.test.predicates(refs) if call.test else ())),
    )
    return Translated(node, fields)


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
