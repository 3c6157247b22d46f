"""A fused task's program: the steps that it takes its rows through, and the sink at their end."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.rows import Rows
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import JoinTag, StageMetrics, stage
from djoin.plan.logical import ColumnId
from djoin.plan.scalar.expressions import Expression
from djoin.runtime.broadcast import Probed
from djoin.runtime.joiner import Joiner
from djoin.runtime.limits import require_output_fits
from djoin.runtime.memory import make_room


@dataclass
class Context:
    """The state of one running task.

    ``metrics`` are those of the task's last join, whose stage also covers the sink. They collect
    what any step defers. ``numbered`` says how many rows have got a number in each such column.
    The task ``collects`` if its result is all of its rows, so that blocks would save no memory.
    """

    index: int
    last_join: JoinTag | None
    metrics: StageMetrics
    collects: bool
    numbered: Counter[ColumnId] = field(default_factory=Counter)


class WorksOnSteps:
    """The base of the parts of a task that can say which steps of the outline they work on."""

    def step_names(self) -> Iterable[str]:
        return ()


class FusedStep(WorksOnSteps, ABC):
    """One step from rows to rows. ``inputs`` are other tasks' results, such as a build side."""

    @abstractmethod
    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        """Give the step's output, in one block unless that would be too large."""


class TaskSink(Protocol):
    """The end of a task, which turns its blocks of rows into the task's result."""

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch: ...


@dataclass(frozen=True)
class Collect:
    """The sink that gives a column for each expression."""

    expressions: Sequence[Expression]
    join: Joiner[Batch] | None  # The last join before it, for the guard on its size.
    guard: Callable[[int], None] | None = None  # Of the bytes of blocks that a task has spilled.

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        batches: list[Batch] = []
        source = None
        for rows in blocks:
            # A join that multiplies its rows gives several blocks from one batch.
            multiplied, source = source is rows.origins[0].columns, rows.origins[0].columns
            nbytes = rows.copied_bytes(self.expressions)
            total = nbytes + sum(batch.nbytes for batch in batches)
            if self.join and total > 2 * rows.source_bytes():  # Their own size is no limit.
                require_output_fits(self.join.spec, total, self.join.resources, multiplied)
            if self.guard and batches:
                self.guard(total)
            make_room(nbytes)
            batches.append(Batch([rows.values(x) for x in self.expressions], len(rows)))
        batch = Batch.concat(batches)
        metrics.bytes_out = batch.nbytes if metrics.tracked else 0
        return batch


@dataclass(frozen=True)
class Program(WorksOnSteps):
    """The steps and the sink of a fused task. If it ``defers``, it also returns a ``Deferred``."""

    steps: Sequence[FusedStep]
    sink: TaskSink
    last_join: JoinTag | None
    defers: bool

    def step_names(self) -> Iterable[str]:
        parts = (x for x in (*self.steps, self.sink) if isinstance(x, WorksOnSteps))
        return [name for part in parts for name in part.step_names()]

    def run(
        self, index: int, rows: Rows | Iterable[Rows], *inputs: Sequence[Any]
    ) -> Batch | Probed:
        tag = self.last_join
        with stage(tag, "join", index) if tag else nullcontext(StageMetrics(False)) as metrics:
            context = Context(index, tag, metrics, isinstance(self.sink, Collect))
            blocks: Iterable[Rows] = [rows] if isinstance(rows, Rows) else rows
            for step, own in zip(self.steps, inputs, strict=True):
                blocks = _through(step, blocks, own, context)
            output = self.sink.consume(blocks, metrics)
        return Probed(output, Deferred.merge(metrics.deferred)) if self.defers else output


def _through(
    step: FusedStep, blocks: Iterable[Rows], inputs: Sequence[Any], context: Context
) -> Iterator[Rows]:
    for rows in blocks:
        yield from step.apply(rows, inputs, context)
