"""Lay one frame out: by a partitioner, and sorted within each partition if asked.

Holds one output partition at a time. Rows keep their index and, within a key, their order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from djoin.compat.expr import Expr, determine_column_projection, operations
from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.expr.lineage import Arranged
from djoin.frame.expr.scan import Operand, OptimizerBarrier, narrowed
from djoin.frame.schema.batch import BatchSchema, PandasConverter, levels_of, name_of
from djoin.frame.strategies.categories import with_category_types
from djoin.graph import Graph, after, task_name
from djoin.kernels.columns.batch import Batch
from djoin.kernels.sort.ranges import sort_batch
from djoin.plan.layout import Layout
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Field
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.shards import ReceivedShards


@dataclass(eq=False, repr=False)
class Repartitioning(Operand):
    keys: tuple[Field, ...]
    partitioner: Partitioner
    descending: Sequence[bool] | None  # None leaves each partition unsorted.
    transport: Transport


class RepartitionByKey(Arranged):
    _parameters = ["frame", "arrangement"]
    arrangement: Repartitioning

    @cached_property
    def _name(self) -> str:
        stage = "partition" if self.arrangement.descending is None else "sort"
        return task_name(stage, self.deterministic_token)

    @cached_property
    def _meta(self) -> pd.DataFrame:
        return self.frame._meta

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (self.arrangement.partitioner.n + 1)

    def layouts(self) -> Sequence[Layout]:
        how = self.arrangement
        ascending = how.descending is not None and not any(how.descending)
        return [Layout(how.keys, how.partitioner, ascending)]

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        wanted = columns_wanted(self, parent, dependents)
        if wanted is None:
            return None
        frame = narrowed(self.frame.frame, [*wanted, *self.arrangement.keys])
        if len(frame.columns) == len(self.columns):
            return None
        return type(parent)(
            type(self)(OptimizerBarrier(frame), self.arrangement), *parent.operands[1:]
        )

    def _layer(self) -> dict[Any, Task]:
        how, graph = self.arrangement, Graph(self.deterministic_token)
        rest = [*self.columns, *levels_of(self._meta)]
        feed = JoinInput(self.frame.frame, BatchSchema.of("the frame", self._meta, how.keys, rest))
        places = [feed.shape.fields.index(field) for field in rest]
        finish = _Finish(feed.shape, PandasConverter.of(self._meta), places, how.descending)
        outputs = [Task(None, finish.frame, d) for d in self._deliveries(graph, feed)]
        outputs = with_category_types(graph, outputs, feed, {x: x for x in self.columns})
        for i, output in enumerate(outputs):
            graph.add(Task((self._name, i), after, output))
        return graph.tasks

    def _deliveries(self, graph: Graph, feed: JoinInput) -> list[GraphNode]:
        how = self.arrangement
        sources = [
            graph.task("split", i, _split, feed.batch(i), how.partitioner, len(how.keys))
            for i in range(len(feed))
        ]
        return all_to_all(graph, sources, self.npartitions, how.transport)


def columns_wanted(expr: Expr, parent: Expr, dependents: Any) -> list[Any] | None:
    """The columns that the expression's readers use, if ``parent`` is a selection."""
    if not isinstance(parent, operations.Projection | operations.Index):
        return None
    wanted = determine_column_projection(expr, parent, dependents)
    return wanted if isinstance(wanted, list) else [wanted]


def _split(batch: Batch, partitioner: Partitioner, width: int) -> dict[int, Batch]:
    return batch.split(partitioner._partition_ids(batch.leading(width)), partitioner.n)


@dataclass(frozen=True)
class _Finish:
    shape: BatchSchema
    converter: PandasConverter
    places: Sequence[int]  # Where the batch holds each column, then each index level.
    descending: Sequence[bool] | None

    def frame(self, delivery: ReceivedShards) -> pd.DataFrame:
        batch = self.shape.received(delivery)
        if self.descending is not None:
            names = [name_of(key) for key in self.shape.fields[: self.shape.width]]
            batch = sort_batch(batch, names, self.descending)
        columns, width = [batch.columns[i] for i in self.places], len(self.converter.labels)
        return self.converter.frame(columns[:width], columns[width:], len(batch))
