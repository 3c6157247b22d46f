"""A fused task's program: the steps that it takes its rows through, and the sink at their end."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from djoin.frame.pipeline.rows import Rows
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import JoinTag, StageMetrics, stage
from djoin.plan.expressions import Expression
from djoin.plan.pipeline.nodes import ColumnId
from djoin.runtime.broadcast import Probed


@dataclass
class Context:
    """The state of one running task.

    ``metrics`` are those of the task's last join, whose stage also covers the sink. ``matched``
    collects each counted probe's bitmap of matched build rows, by the id of its join.
    """

    index: int
    last_join: JoinTag | None
    metrics: StageMetrics
    matched: dict[str, list[Any]] = field(default_factory=dict)


class Step(ABC):
    """One step from rows to rows. ``inputs`` are other tasks' results, such as a build side."""

    @abstractmethod
    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        """Give the step's output, in one block unless that would be too large."""


@dataclass(frozen=True)
class AssignStep(Step):
    """The step that adds a column, which is computed when something reads it."""

    column: ColumnId
    expression: Expression

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        return [rows.with_column(self.column, self.expression)]


class Sink(Protocol):
    """The end of a task, which turns its blocks of rows into the task's result."""

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch: ...


@dataclass(frozen=True)
class Program:
    """What each task of one stream does. With ``marks`` it also returns its matched bitmaps."""

    steps: Sequence[Step]
    sink: Sink
    last_join: JoinTag | None
    marks: bool

    def run(self, index: int, rows: Rows, *inputs: Sequence[Any]) -> Batch | Probed:
        tag = self.last_join
        with stage(tag, "join", index) if tag else nullcontext(StageMetrics(False)) as metrics:
            context = Context(index, tag, metrics)
            blocks: Iterable[Rows] = [rows]
            for step, own in zip(self.steps, inputs, strict=True):
                blocks = _through(step, blocks, own, context)
            output = self.sink.consume(blocks, metrics)
        return Probed(output, context.matched) if self.marks else output


def _through(
    step: Step, blocks: Iterable[Rows], inputs: Sequence[Any], context: Context
) -> Iterator[Rows]:
    for rows in blocks:
        yield from step.apply(rows, inputs, context)
