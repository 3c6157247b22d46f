"""The partitions of one node of a pipeline, as tasks that still lack their sink."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from djoin.compat.tasks import GraphNode, List, Task
from djoin.frame.pipeline.probe import ProbeStep
from djoin.frame.pipeline.steps import Program, Sink, Step


@dataclass(frozen=True)
class Stream:
    """A source of ``Rows`` for each partition, and the steps so far, each with its inputs.

    Each source must go into one task only, since it would otherwise run and count twice.
    """

    sources: Sequence[GraphNode]
    steps: tuple[tuple[Step, Sequence[GraphNode]], ...] = ()

    def then(self, step: Step, *inputs: GraphNode) -> Stream:
        """Return the stream with one more step, whose inputs are other tasks' results."""
        return replace(self, steps=(*self.steps, (step, inputs)))

    @property
    def probes(self) -> list[ProbeStep]:
        return [step for step, _ in self.steps if isinstance(step, ProbeStep)]

    def tasks(self, sink: Sink) -> list[Task]:
        """Return a task to nest for each partition. If a probe marks, it gives a ``Probed``."""
        last_join = self.probes[-1].joiner.tag if self.probes else None
        marks = any(probe.marks for probe in self.probes)
        program = Program([step for step, _ in self.steps], sink, last_join, marks)
        inputs = [List(*own) if own else () for _, own in self.steps]
        return [Task(None, program.run, i, rows, *inputs) for i, rows in enumerate(self.sources)]
