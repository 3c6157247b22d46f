"""The expression behind ``partition`` and ``sort``: a shuffle of one frame by a partitioner.

A task holds one output partition, and sorts it if that is asked for. Rows keep their index, and
those of one key keep their order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from djoin.compat.expr import Operand, OptimizerBarrier, input_of, meta_of
from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.expr.batches import as_batches
from djoin.frame.expr.inputs import join_input, narrowed
from djoin.frame.expr.lineage import NodeWithLineage
from djoin.frame.schema.batch import BatchSchema, PandasConverter, levels_of, name_of
from djoin.frame.strategies.categories import with_category_types
from djoin.graph import Graph, after, task_name
from djoin.kernels.columns.batch import Batch
from djoin.kernels.sort.ranges import sort_batch
from djoin.plan.layout import Layout, Lineage
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Field
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.shards import ReceivedShards


@dataclass(eq=False, repr=False)
class Repartitioning(Operand):
    """The layout to give a frame, and how its rows get there."""

    keys: tuple[Field, ...]
    partitioner: Partitioner
    descending: Sequence[bool] | None  # For each key. None leaves each partition unsorted.
    transport: Transport
    gives_batches: bool = False


class RepartitionByKey(NodeWithLineage, operands=["frame", "target"]):
    """A frame, behind an optimizer barrier, with its rows moved as ``target`` says."""

    target: Repartitioning

    def lineage(self) -> Lineage:
        target = self.target
        ascending = target.descending is not None and not any(target.descending)
        return Lineage([Layout(target.keys, target.partitioner, ascending)])

    def output_meta(self) -> pd.DataFrame:
        return meta_of(input_of(self)).copy()

    def output_name(self, token: str) -> str:
        return task_name("partition" if self.target.descending is None else "sort", token)

    def output_count(self) -> int:
        return self.target.partitioner.n

    def with_columns(self, wanted: list[Any]) -> RepartitionByKey | None:
        frame = narrowed(input_of(input_of(self)), [*wanted, *self.target.keys])
        if len(frame.columns) == len(self.columns):
            return None
        return type(self)(OptimizerBarrier(frame), self.target)

    @property
    def gives_batches(self) -> bool:
        return self.target.gives_batches

    def giving_batches(self) -> RepartitionByKey:
        frame = as_batches(input_of(input_of(self)))
        return type(self)(OptimizerBarrier(frame), replace(self.target, gives_batches=True))

    def build_tasks(self, token: str) -> dict[Any, Task]:
        graph, meta = Graph(token), meta_of(self)
        fields = [*self.columns, *levels_of(meta)]
        schema = BatchSchema.of("the frame", meta, self.target.keys, fields)
        rows = join_input(input_of(input_of(self)), schema)
        positions = [schema.fields.index(field) for field in fields]
        finish = _Finish(schema, PandasConverter.of(meta), positions, self.target.descending)
        last_step = finish.batch if self.gives_batches else finish.frame
        outputs = [Task(None, last_step, shards) for shards in self.exchange(graph, rows)]
        outputs = with_category_types(graph, outputs, rows, {x: x for x in self.columns})
        for i, output in enumerate(outputs):
            graph.add(Task((self.output_name(token), i), after, output))
        return graph.tasks

    def exchange(self, graph: Graph, rows: JoinInput) -> list[GraphNode]:
        """Add the tasks that move the rows, and return each output partition's shards."""
        target = self.target
        sources = [
            graph.task("split", i, _split, batch, target.partitioner, len(target.keys))
            for i, batch in enumerate(rows.batches())
        ]
        return all_to_all(graph, sources, target.partitioner.n, target.transport)


def _split(batch: Batch, partitioner: Partitioner, width: int) -> dict[int, Batch]:
    return batch.split(partitioner._partition_ids(batch.first_columns(width)), partitioner.n)


@dataclass(frozen=True)
class _Finish:
    """The step from an output partition's shards to its pandas frame."""

    schema: BatchSchema
    converter: PandasConverter
    positions: Sequence[int]  # Where the batch has each column, and then each index level.
    descending: Sequence[bool] | None

    def batch(self, received: ReceivedShards) -> Batch:
        batch = self.schema.concat([shard for _, shard in received])
        if self.descending is not None:
            names = [name_of(key) for key in self.schema.keys_only().fields]
            batch = sort_batch(batch, names, self.descending)
        return batch.select(self.positions)

    def frame(self, received: ReceivedShards) -> pd.DataFrame:
        batch, width = self.batch(received), len(self.converter.labels)
        return self.converter.frame(batch.columns[:width], batch.columns[width:], len(batch))
