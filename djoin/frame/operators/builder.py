"""The step from a physical plan to Dask's tasks."""

from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import Any, TypeVar

from djoin.compat.expr import Expr
from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.measured import Meter
from djoin.frame.operators.base import Operator, walk
from djoin.graph import Graph, after
from djoin.observe.mode import Mode

T = TypeVar("T")


class TaskBuilder:
    """What the operators of one plan share while they add their tasks to a graph.

    ``frames`` are the inputs that Dask computes. The ``mode`` says what the tasks report. It is
    ``picked`` if only some partitions will be read. Otherwise a tracked plan ``counts`` fully: it
    has more work, for the counters that need a view of all partitions.
    """

    def __init__(
        self, graph: Graph, root: Operator, frames: Sequence[Expr], mode: Mode, picked: bool
    ) -> None:
        self.graph, self.frames, self.mode, self.picked = graph, frames, mode, picked
        self.counts, self.reports = mode.tracked and not picked, mode.tracked or mode.observed
        self.operators = list(walk(root))
        self.parents = {below: operator for operator in self.operators for below in operator.inputs}
        self._done: dict[Hashable, Any] = {}
        self._counting: list[GraphNode] = []
        self._parts = count(1)

    def outputs(self) -> list[GraphNode]:
        """Add the tasks, and return a node for each of the root's partitions."""
        *nodes, last = self.values(self.operators[0])
        return [*nodes, Task(None, after, last, *self._counting) if self._counting else last]

    def once(self, name: Hashable, make: Callable[[], T]) -> T:
        """Return what a function gives, calling it only the first time that the name is used."""
        if name not in self._done:
            self._done[name] = make()
        found: T = self._done[name]
        return found

    def values(self, operator: Operator) -> list[GraphNode]:
        return self.once(operator, lambda: operator.values(self))

    def new_part(self, step: str = "") -> Graph:
        """Return a view of the graph in which no stage has a name yet, for a step's own tasks."""
        return self.graph.within(f"s{next(self._parts)}").owned_by(step)

    def exchange_part(self, inputs: Sequence[Operator]) -> Graph:
        """Return a new part for the tasks that move some inputs' rows to the step above them."""
        steps = self.parents[self.parents[inputs[0]]].describe().steps
        return self.new_part(steps[0].name if steps else "")

    def meter(self, step: str, counts_rows: bool = True) -> Meter | None:
        """Return the meter of one of the outline's steps, or None if the tasks report nothing."""
        return Meter(self.graph.token, step, counts_rows) if self.reports else None

    def add_counting(self, task: GraphNode) -> None:
        """Have the last partition wait for a task that only counts."""
        self._counting.append(task)
