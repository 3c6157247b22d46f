"""The wrappers with which a pipeline's tasks report each step's rows and time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from djoin.compat.tasks import Task
from djoin.frame.exec.program import Context, FusedStep, TaskSink, WorksOnSteps
from djoin.frame.exec.rows import Rows
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import StageMetrics, add_step, unaccounted_seconds


@dataclass(frozen=True)
class Meter(WorksOnSteps):
    """The means to report work on one step of the outline in the graph with this token.

    ``counts_rows`` is false for work whose rows are counted elsewhere, such as a second read.
    """

    token: str
    step: str
    counts_rows: bool = True

    def step_names(self) -> Iterable[str]:
        return [self.step]

    def call(self, func: Callable[..., Any], *args: Any) -> Any:
        """Return what a function gives, and report its time and the length of that."""
        start = unaccounted_seconds()
        result = func(*args)
        if isinstance(result, Iterator):
            return self._each(result)
        self.report(len(result) if self.counts_rows else 0, start)
        return result

    def _each(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        start = unaccounted_seconds()
        for rows in blocks:
            self.report(len(rows), start)
            yield rows
            start = unaccounted_seconds()

    def report(self, rows: int, start: float, is_downstream: bool = False) -> None:
        """Report work that began when ``unaccounted_seconds`` gave ``start``."""
        seconds = unaccounted_seconds() - start
        add_step(self.token, self.step, rows if self.counts_rows else None, seconds, is_downstream)


def measured(meter: Meter | None, func: Callable[..., Any], *args: Any) -> Task:
    """Return a task to nest that calls a function, and reports to the meter if there is one."""
    return Task(None, meter.call, func, *args) if meter else Task(None, func, *args)


def measured_step(meter: Meter | None, step: FusedStep, after_join: bool = False) -> FusedStep:
    """Return a step that reports the rows that it gives to the meter, if there is one."""
    return _MeasuredStep(step, meter, after_join) if meter else step


@dataclass(frozen=True)
class _MeasuredStep(FusedStep):
    step: FusedStep
    meter: Meter
    after_join: bool

    def step_names(self) -> Iterable[str]:
        return [self.meter.step]

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        start = unaccounted_seconds()
        blocks = list(self.step.apply(rows, inputs, context))
        self.meter.report(sum(map(len, blocks)), start, self.after_join)
        return blocks


@dataclass(frozen=True)
class MeasuredSink(WorksOnSteps):
    """A sink that reports its own time, without that of the steps which make its blocks."""

    sink: TaskSink
    meter: Meter

    def step_names(self) -> Iterable[str]:
        return [self.meter.step]

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        start = unaccounted_seconds()

        def timed() -> Iterator[Rows]:
            nonlocal start
            for rows in blocks:
                start = unaccounted_seconds()
                yield rows
                self.meter.report(0, start, is_downstream=True)
            start = unaccounted_seconds()

        result = self.sink.consume(timed(), metrics)
        self.meter.report(0, start, is_downstream=True)
        return result


def steps_in(node: object) -> Iterator[str]:
    """Give the steps of the outline that a task works on, also in the tasks that it nests."""
    if isinstance(node, Task):
        func = node.func
        for owner in func.args if isinstance(func, partial) else [getattr(func, "__self__", None)]:
            yield from owner.step_names() if isinstance(owner, WorksOnSteps) else ()
        for argument in node.args:
            yield from steps_in(argument)
