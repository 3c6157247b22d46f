"""The wrappers with which a tracked pipeline's tasks report each step's rows and time."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from djoin.compat.tasks import Task
from djoin.frame.exec.program import Context, FusedStep, TaskSink
from djoin.frame.exec.rows import Rows
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import StageMetrics, add_step


@dataclass(frozen=True)
class Meter:
    """The means to report work on one step of the outline in the graph with this token.

    ``counts_rows`` is false for work whose rows are counted elsewhere, such as a second read.
    """

    token: str
    step: str
    counts_rows: bool = True

    def call(self, func: Callable[..., Any], *args: Any) -> Any:
        """Return what a function gives, and report its time and the length of that."""
        start = time.time()
        result = func(*args)
        if isinstance(result, Iterator):
            return self._each(result)
        self.report(len(result), start)
        return result

    def _each(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        start = time.time()
        for rows in blocks:
            self.report(len(rows), start)
            yield rows
            start = time.time()

    def report(self, rows: int, start: float) -> None:
        add_step(self.token, self.step, rows if self.counts_rows else None, time.time() - start)


def measured(meter: Meter | None, func: Callable[..., Any], *args: Any) -> Task:
    """Return a task to nest that calls a function, and reports to the meter if there is one."""
    return Task(None, meter.call, func, *args) if meter else Task(None, func, *args)


def measured_step(meter: Meter | None, step: FusedStep) -> FusedStep:
    """Return a step that reports the rows that it gives to the meter, if there is one."""
    return _MeasuredStep(step, meter) if meter else step


@dataclass(frozen=True)
class _MeasuredStep(FusedStep):
    step: FusedStep
    meter: Meter

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        start = time.time()
        blocks = list(self.step.apply(rows, inputs, context))
        self.meter.report(sum(map(len, blocks)), start)
        return blocks


@dataclass(frozen=True)
class MeasuredSink:
    """A sink that reports its own time, without that of the steps which make its blocks."""

    sink: TaskSink
    meter: Meter

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        return self.sink.consume(self._timed(blocks), metrics)

    def _timed(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        for rows in blocks:
            start = time.time()
            yield rows
            self.meter.report(len(rows), start)
