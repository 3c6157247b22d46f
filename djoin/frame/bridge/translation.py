"""The translation of Dask's expressions into a pipeline's logical plan, as it was written."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr, identity_of, meta_of
from djoin.frame.bridge.finder import Chain, Finder
from djoin.frame.bridge.recognizers import Grouping
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.inputs import in_memory, under_selections
from djoin.frame.expr.join import JoinExpr
from djoin.frame.expr.repartition import RepartitionExpr
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.expr.sink import SinkExpr
from djoin.frame.expr.sizes import estimate, is_filtered
from djoin.frame.operators.aggregate import GroupedResult
from djoin.frame.operators.base import Operator
from djoin.frame.operators.functions import MapExec
from djoin.frame.operators.to_pandas import ToPandasExec
from djoin.frame.schema.batch import PandasConverter, as_series, name_of
from djoin.frame.schema.output import OutputColumn
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, from_pandas
from djoin.kernels.columns.printed import widened_as_printed
from djoin.kernels.keys.domains import key_type, kind_of_type
from djoin.kernels.keys.near_miss import ignoring
from djoin.kernels.keys.normalized_keys import decoded
from djoin.plan import logical
from djoin.plan.estimates import Estimate
from djoin.plan.float_keys import widened_keys
from djoin.plan.logical import ColumnId, LogicalNode
from djoin.plan.scalar.expressions import (
    ColumnRef,
    Expression,
    FunctionCall,
    columns_of,
    substituted,
)
from djoin.plan.spec import SIDES, Field, Level
from djoin.storage.pruning import ScanFiles
from djoin.storage.source import dtypes_of
from djoin.storage.text.types import TEXT

Fields = Mapping[Field, Expression]  # What gives each of a frame's columns and index levels.
Translated = tuple[LogicalNode, Fields]


@dataclass(frozen=True)
class WrittenPipeline:
    """A logical plan, and what gives each field of its result, unless the plan has its sink.

    ``inputs`` has the expression of each table that Dask computes.
    """

    plan: LogicalNode
    fields: Fields
    inputs: Sequence[Expr]
    divisions: tuple[Any, ...] | None

    @property
    def has_sink(self) -> bool:
        return isinstance(self.plan, logical.Sink)

    def sink(self, meta: Any, is_exposed: bool) -> LogicalNode:
        """Return the whole plan, for a frame that has the columns of this meta."""
        if self.has_sink:
            return self.plan
        levels = [field for field in self.fields if isinstance(field, Level)]
        return logical.Sink(
            (self.plan,),
            outputs=[[self.fields[field] for field in [*meta.columns, *levels]]],
            exposes_partitions=is_exposed,
            sized_by=columns_of(self.fields.values() if is_exposed else ()),
            consumer=partial(_to_pandas, PandasConverter.of(meta)),
        )


def _to_pandas(converter: PandasConverter, batches: Operator) -> Operator:
    return ToPandasExec((batches,), converter)


def _to_groups(result: GroupedResult, batches: Operator) -> Operator:
    return MapExec((batches,), "aggregate", result.of)


def as_written(finder: Finder, last: Chain) -> WrittenPipeline:
    """Return the pipeline whose last chain this is."""
    builder = _PlanBuilder(finder)
    plan, fields = builder.chain(last)
    # The last step isn't asked, since Dask would sample a sort for its divisions.
    stay = not (last.ends_in_aggregate or any(step.moves_rows for _, step in last.steps))
    divisions = tuple(last.base.divisions) if stay and last.base.known_divisions else None
    return WrittenPipeline(plan, fields, builder.inputs, divisions)


class _PlanBuilder:
    """The builder of one plan. Each use of a table gets its own columns, as a self-join needs."""

    def __init__(self, finder: Finder) -> None:
        self._finder, self._numbers = finder, count()
        self.inputs: list[Expr] = []

    def chain(self, chain: Chain) -> Translated:
        node, fields = self._base(chain.base)
        frames = {identity_of(chain.base): fields}

        def bound(expression: Expression) -> Expression:
            return substituted(expression, lambda ref: frames[ref.column[0]][ref.column[1]])

        for frame, step in chain.steps:
            if step.aggregate:
                return self._aggregate(node, step.aggregate, bound, meta_of(frame)), {}
            if step.moves_rows:
                node, fields = self._with_index(node, fields)
            if step.node:
                node = step.node(node, bound)
            fields = frames[identity_of(frame)] = {
                **{field: value for field, value in fields.items() if isinstance(field, Level)},
                **{new: fields[old] for new, old in step.kept.items()},
                **{label: bound(value) for label, value in step.assigned.items()},
            }
        return node, fields

    def _base(self, base: Expr) -> Translated:
        match base:
            case ScanExpr():
                source = ScanFiles.of([base.fragment(i) for i in range(base.npartitions)])
                scan = partial(logical.Scan, source=source, filtered=not base.has_all_partitions)
                return self._table(scan, base, base.source.name, estimate(base))
            case JoinExpr():
                return self._join(base)
            case RepartitionExpr():
                dtypes = dtypes_of(meta_of(base))
                node, fields = self._input(base, 0, "the frame", dtypes)
                node, columns = self._as_columns(node, fields, dtypes)
                keys = tuple(columns[key] for key in base.call.keys)
                refs = {field: ColumnRef(columns[field], dtype) for field, dtype in dtypes.items()}
                return logical.Repartition((node,), keys, base.call.target), refs
            case SinkExpr():
                return self._sink(base), {}
            case _:
                raise logical.unknown_node(base)

    def _column(self, field: Field, dtype: Dtype) -> ColumnId:
        name = name_of(field) if isinstance(field, Level) else field
        return ColumnId(next(self._numbers), name, dtype)

    def _table(
        self, make: Callable[..., LogicalNode], frame: Expr, label: str, size: Estimate | None
    ) -> Translated:
        fields = {self._column(x, dtype): x for x, dtype in dtypes_of(meta_of(frame)).items()}
        stored = size and size.renamed(fields)  # type: ignore[arg-type]
        table = make(label=label, fields=fields, partitions=range(frame.npartitions), stored=stored)
        return table, {field: ColumnRef(column, column.dtype) for column, field in fields.items()}

    def _input(
        self, call: CallExpr, position: int, owner: str, read: Collection[Field]
    ) -> Translated:
        """Return one of a call's frames, of which it reads these fields."""
        frame = call.frames[position]
        if (chain := self._finder.chain_into(frame)) is not None:
            node, fields = self.chain(chain)
            return self._with_index(node, fields) if Level(0) in read else (node, fields)
        is_pandas = in_memory(under_selections(frame)[0]) is not None
        opaque = partial(
            logical.Opaque,
            position=len(self.inputs),
            owner=owner,
            is_repeatable=is_pandas,
            filtered=is_filtered(frame),
        )
        self.inputs.append(frame)
        label = "a pandas frame" if is_pandas else "a Dask frame"
        return self._table(opaque, frame, label, call.input_estimate(position))

    def _with_index(self, node: LogicalNode, fields: Fields) -> Translated:
        """Give rows that have no index, as most joins' results, the one that their frame shows."""
        if Level(0) in fields:
            return node, fields
        column = self._column(Level(0), np.dtype(np.int64))
        index = ColumnRef(column, column.dtype)
        return logical.RowNumbers((node,), column), {**fields, Level(0): index}

    def _as_columns(
        self, node: LogicalNode, fields: Fields, wanted: Iterable[Field]
    ) -> tuple[LogicalNode, dict[Field, ColumnId]]:
        """Return the node with a column for each of the wanted fields, and those columns."""
        columns = {}
        for field in dict.fromkeys(wanted):
            if isinstance(value := fields[field], ColumnRef):
                columns[field] = value.column
            else:
                columns[field] = self._column(field, value.dtype)
                node = logical.Project((node,), columns[field], value)
        return node, columns

    def _sink(self, sink: SinkExpr) -> LogicalNode:
        read = sink.call.fields
        owners = ["the frame"] if len(read) == 1 else [f"the {side} side" for side in SIDES]
        inputs = [self._input(sink, i, owner, read[i]) for i, owner in enumerate(owners)]
        return logical.Sink(
            tuple(node for node, _ in inputs),
            outputs=[
                [fields[x] for x in own] for (_, fields), own in zip(inputs, read, strict=True)
            ],
            exposes_partitions=True,
            sized_by=columns_of(value for _, fields in inputs for value in fields.values()),
            consumer=sink.call.consumer,
        )

    def _aggregate(
        self,
        node: LogicalNode,
        found: Grouping,
        bound: Callable[[Expression], Expression],
        meta: Any,
    ) -> LogicalNode:
        keys = {self._column(str(key), key.dtype): key for key in map(bound, found.keys)}
        dtypes = [meta.dtype] if meta.ndim == 1 else meta.dtypes
        measures = {
            self._column(x.function, dtype): replace(x, input=x.input and bound(x.input))
            for x, dtype in zip(found.measures, dtypes, strict=True)
        }
        result = GroupedResult(meta, [key.dtype for key in keys], found.sort)
        return logical.Sink(
            (logical.Aggregate((node,), keys, measures, found.dropna),),
            outputs=[[ColumnRef(column, column.dtype) for column in (*keys, *measures)]],
            exposes_partitions=True,
            consumer=partial(_to_groups, result),
        )

    def _join(self, join: JoinExpr) -> Translated:
        call, inputs, columns = join.call, [], []
        for side in SIDES:
            read = [*call.keys[side], *call.schema.fields(side)]
            node, own = self._as_columns(*self._input(join, side, f"the {side} side", read), read)
            inputs.append(node)
            columns.append(own)
        outputs: dict[Field, OutputColumn] = {x.label: x for x in call.schema.columns}
        outputs |= {Level(i): level for i, level in enumerate(call.schema.levels)}
        fields, made, all_null = {}, {}, set()
        for field, output in outputs.items():
            sources = {side: columns[side][source] for side, source in output.sources.items()}
            column = next(iter(sources.values())) if len(sources) == 1 else None
            if column is None or not _same_physical_type(column.dtype, output.dtype):
                column = self._column(field, output.dtype)
                made[column] = sources
                all_null |= {column} if output.all_null else set()
            fields[field] = ColumnRef(column, output.dtype)
        keys = [[columns[s][key] for key in call.keys[s]] for s in SIDES]
        widened = widened_keys(call.spec, [[key_type(x.dtype) for x in own] for own in keys])
        (left, left_keys), (right, right_keys) = (
            self._keys(inputs[s], keys[s], call.spec.ignore, widened[s]) for s in SIDES
        )
        node = logical.Join(
            (left, right),
            keys=(left_keys, right_keys),
            domains=call.domains,
            spec=call.spec,
            promise=call.promise,
            call=call,
            made=made,
            all_null=all_null,
            tested=[
                (s, columns[s][field]) for s, field in (call.test.columns if call.test else ())
            ],
        )
        return node, fields

    def _keys(
        self,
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
            keys[i] = self._column(key.name, dtype)
            func = partial(_converted, convert, dtype)
            value = FunctionCall("comparable", func, (ColumnRef(key, key.dtype),), dtype)
            node = logical.Project((node,), keys[i], value)
        return node, tuple(keys)


def _converted(convert: Callable[[Column], Column], dtype: Dtype, keys: pd.Series) -> pd.Series:
    return as_series(convert(decoded(from_pandas(keys))), dtype)


def _same_physical_type(first: Dtype, second: Dtype) -> bool:
    type_ = arrow_type(first)
    return bool(type_ == arrow_type(second) and (type_ is not None or first == second))
