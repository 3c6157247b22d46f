"""The expression behind ``partition`` and ``sort``: a shuffle of one frame by a partitioner.

A task holds one output partition, and sorts it if that is asked for. Rows keep their index, and
those of one key keep their order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from djoin.compat.expr import Operand, OptimizerBarrier, input_of, meta_of
from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.sorting import Sorter
from djoin.frame.expr.batches import as_batches
from djoin.frame.expr.inputs import join_input, narrowed
from djoin.frame.expr.lineage import NodeWithLineage
from djoin.frame.schema.batch import BatchSchema, PandasConverter, levels_of
from djoin.frame.strategies.categories import with_category_types
from djoin.graph import Graph, after, task_name
from djoin.kernels.columns.batch import Batch
from djoin.plan.layout import Layout, Lineage
from djoin.plan.partitioners import Partitioner, RangesBySource
from djoin.plan.resources import Resources
from djoin.plan.spec import Field
from djoin.plan.strategies import Transport
from djoin.runtime.limits import require_partition_fits
from djoin.runtime.memory import make_room
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.shards import ReceivedShards

# Takes a partition's number and its rows, as batches of its columns and index levels.
Sink = Callable[[int, Iterable[Batch]], Any]


@dataclass(eq=False, repr=False)
class Repartitioning(Operand):
    """The layout to give a frame, and how its rows get there."""

    keys: tuple[Field, ...]
    partitioner: Partitioner | RangesBySource
    descending: Sequence[bool] | None  # For each key. None leaves each partition unsorted.
    transport: Transport
    resources: Resources
    sink: Sink | None = None  # Its results stand in place of the partitions.


class RepartitionByKey(NodeWithLineage, operands=["frame", "target"]):
    """A frame, behind an optimizer barrier, with its rows moved as ``target`` says."""

    target: Repartitioning

    def lineage(self) -> Lineage:
        target = self.target
        if isinstance(target.partitioner, RangesBySource):
            return Lineage()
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

    def into(self, sink: Sink) -> RepartitionByKey:
        """Return the optimised node with its rows going to a sink, a part at a time."""
        frame = as_batches(input_of(input_of(self)))
        return type(self)(OptimizerBarrier(frame), replace(self.target, sink=sink))

    def build_tasks(self, token: str) -> dict[Any, Task]:
        graph, meta, target = Graph(token), meta_of(self), self.target
        fields = [*self.columns, *levels_of(meta)]
        schema = BatchSchema.of("the frame", meta, target.keys, fields)
        rows = join_input(input_of(input_of(self)), schema)
        positions = [schema.fields.index(field) for field in fields]
        finish = _Finish(Sorter(schema, target.descending), target.resources, positions)
        received = self.exchange(graph, rows)
        if target.sink:
            outputs = [Task(None, finish.into, target.sink, i, x) for i, x in enumerate(received)]
        else:
            outputs = [Task(None, finish.frame, PandasConverter.of(meta), x) for x in received]
        outputs = with_category_types(graph, outputs, rows, {x: x for x in self.columns})
        for i, output in enumerate(outputs):
            graph.add(Task((self.output_name(token), i), after, output))
        return graph.tasks

    def exchange(self, graph: Graph, rows: JoinInput) -> list[GraphNode]:
        """Add the tasks that move the rows, and return each output partition's shards."""
        target = self.target
        split = partial(_split, Sorter(rows.schema, target.descending), target.partitioner)
        sources = [graph.task("split", i, split, i, x) for i, x in enumerate(rows.batches())]
        return all_to_all(graph, sources, target.partitioner.n, target.transport)


def _split(
    sorter: Sorter, partitioner: Partitioner | RangesBySource, source: int, batch: Batch
) -> dict[int, Batch]:
    if isinstance(partitioner, RangesBySource):
        ids = sorter.ids_by_source(partitioner.boundaries, source, batch)
    else:
        ids = partitioner._partition_ids(batch.first_columns(sorter.schema.width))
    return batch.split(ids, partitioner.n)


@dataclass(frozen=True)
class _Finish:
    """The step from an output partition's shards to its pandas frame, or into a sink."""

    sorter: Sorter
    resources: Resources
    positions: Sequence[int]  # Where the batch has each column, and then each index level.

    def into(self, sink: Sink, index: int, received: ReceivedShards) -> Any:
        parts = self.sorter.in_parts(received, self.resources)
        return sink(index, (part.select(self.positions) for part in parts))

    def frame(self, converter: PandasConverter, received: ReceivedShards) -> pd.DataFrame:
        require_partition_fits(received.nbytes, self.resources)
        make_room(2 * received.nbytes)
        batch = self.sorter.sorted([shard for _, shard in received]).select(self.positions)
        width = len(converter.labels)
        return converter.frame(batch.columns[:width], batch.columns[width:], len(batch))
