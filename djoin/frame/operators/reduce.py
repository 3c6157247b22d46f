"""The two operators of a reduction to one partition, such as an aggregate.

Each of the input's tasks ends in a partial result. A tree of tasks merges those, and the last
finishes the whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from djoin.compat.tasks import GraphNode
from djoin.frame.exec.measured import MeasuredSink, measured
from djoin.frame.exec.program import TaskSink
from djoin.frame.operators.base import (
    Description,
    InPlaceOperator,
    Properties,
    Requirement,
    RowOperator,
)
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.exchange import Gathered
from djoin.frame.operators.stream import Stream
from djoin.kernels.columns.batch import Batch
from djoin.observe.outline import OutlineStep
from djoin.plan.logical import ColumnId


class Reducer(TaskSink, Protocol):
    """The work of one kind of reduction. ``consume`` gives a partial result."""

    @property
    def stage(self) -> str:
        """What its tasks are called."""

    @property
    def columns(self) -> Sequence[ColumnId]:
        """The columns of the finished result."""

    def titles(self) -> tuple[str, str]:
        """Return what it does for ``explain``, and the same with no literal."""

    def merge(self, partials: Sequence[Batch]) -> Batch:
        """Return one partial result of several neighbouring ones."""

    def finish(self, merged: Batch) -> Batch:
        """Return the result from the partial result of all rows."""


@dataclass(frozen=True, eq=False)
class PartialReduceExec(InPlaceOperator):
    """A partial result for each of the input's partitions."""

    reducer: Reducer
    step: str

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        rows, meter = self.row_input(), tasks.meter(self.step, counts_rows=False)
        return rows.stream(tasks).into(MeasuredSink(self.reducer, meter) if meter else self.reducer)


@dataclass(frozen=True, eq=False, kw_only=True)
class FinalReduceExec(RowOperator):
    """The one partition that all of the partial results make."""

    reducer: Reducer

    @property
    def properties(self) -> Properties:
        return Properties(1)

    def requirements(self) -> Sequence[Requirement]:
        return [Requirement([0], Gathered(self.reducer.stage, self.reducer.merge))]

    def stream(self, tasks: TaskBuilder) -> Stream:
        (merged,) = tasks.values(*self.inputs)
        finished = measured(tasks.meter(self.step), self.reducer.finish, merged)
        return Stream.of(self.reducer.columns, [finished])

    def stage(self) -> str:
        return self.reducer.stage

    def describe(self) -> Description:
        text, title = self.reducer.titles()
        step = OutlineStep(self.step, title, self.rows)
        return Description(f"{text}, fused", steps=[step], notable=True)
