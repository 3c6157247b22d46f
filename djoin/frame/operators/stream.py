"""The partitions of an operator that gives rows, as tasks that still lack their end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.input import BatchInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.program import Collect, FusedStep, Program, TaskSink
from djoin.frame.exec.rows import Rows
from djoin.frame.schema.batch import BatchSchema
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.plan.logical import ColumnId
from djoin.plan.scalar.expressions import ColumnRef, Expression
from djoin.runtime.broadcast import add_probed
from djoin.runtime.memory import once_there_is_room


@dataclass(frozen=True)
class Stream:
    """A source of ``Rows`` or of blocks of them for each partition, and the steps so far.

    Each source must go into one task only, since it would otherwise run and count twice.

    Attributes
    ----------
    last_join
        The last join that made these rows. If ``is_probed``, it is one of the steps.
    waiting
        What to call with the sum of all that the steps defer, once the tasks have their end. Each
        comes after its join's part of the graph.
    guard
        If the sources come in blocks: what raises if so many bytes of them can't be one partition.
    """

    sources: Sequence[GraphNode]
    steps: tuple[tuple[FusedStep, Sequence[GraphNode]], ...] = ()
    last_join: FrameJoiner | None = None
    is_probed: bool = False
    waiting: tuple[tuple[Graph, Callable[[TaskRef], object]], ...] = ()
    guard: Callable[[int], None] | None = None

    @staticmethod
    def of(columns: Sequence[ColumnId], batches: Sequence[GraphNode]) -> Stream:
        return Stream([Task(None, Rows.of, columns, batch) for batch in batches])

    def then(self, step: FusedStep, *inputs: GraphNode) -> Stream:
        """Return the stream with one more step, whose inputs are other tasks' results."""
        return replace(self, steps=(*self.steps, (step, inputs)))

    def into(self, sink: TaskSink) -> list[GraphNode]:
        """End each partition's task in a sink, and return a node for what that gives."""
        tag = self.last_join.tag if self.last_join and self.is_probed else None
        program = Program([step for step, _ in self.steps], sink, tag, bool(self.waiting))
        inputs = [List(*own) if own else () for _, own in self.steps]
        tasks = [
            Task(None, program.run, Task(None, once_there_is_room, i), rows, *inputs)
            for i, rows in enumerate(self.sources)
        ]
        if not self.waiting:
            return tasks
        graph = self.waiting[-1][0]
        nodes, parts = add_probed(graph, tasks)
        deferred = graph.fold("all-matched", Deferred.merge, parts)
        for _, take in self.waiting:
            take(deferred)
        return nodes

    def collect(self, expressions: Sequence[Expression]) -> list[GraphNode]:
        """Return a node for each partition's batch of these expressions."""
        return self.into(Collect(expressions, self.last_join, self.guard))

    def batches(self, columns: Sequence[Any]) -> list[GraphNode]:
        return self.collect([ColumnRef(column, column.dtype) for column in columns])

    def as_input(self, schema: BatchSchema, is_repeatable: bool) -> BatchInput:
        nodes = self.batches(schema.fields)

        def reader(wanted: BatchSchema, index: int) -> Task:
            return Task(None, Batch.first_columns, nodes[index], len(wanted.fields))

        return BatchInput(schema, len(nodes), reader, is_repeatable)
