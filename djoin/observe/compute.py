"""The totals of one compute: the progress of its task groups, and each step's rows and time.

A *compute* is one request to a scheduler, such as a call of ``compute`` or ``persist``. A *task
group* is its tasks of one name, which do the same work on different partitions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from djoin.graph import group_of, name_of, token_of
from djoin.observe.outline import Outline, find_outline

_MAX_GROUPS = 1000  # Further tasks share one group.
_OTHERS = "others"

InputsOf = Callable[[Any], Iterable[Any]]  # Gives the keys or the groups that a task depends on.


@dataclass(eq=False)
class GraphTotals:
    """The rows and the seconds of the steps of one of djoin's graphs, by the steps' names."""

    token: str
    outline: Outline | None
    rows: Counter[str] = field(default_factory=Counter)  # Also by a counter's name.
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))


@dataclass(eq=False)
class TaskGroup:
    """The progress of the tasks of one name.

    Attributes
    ----------
    graph
        The graph that the tasks are part of, or None if they are Dask's.
    steps
        The steps that they work on, each after its graph.
    seconds, rest
        The time of those that are done, and the part of it that no step reported.
    """

    name: str
    graph: GraphTotals | None = None
    steps: list[tuple[GraphTotals, str]] = field(default_factory=list)
    inputs: dict[str, None] = field(default_factory=dict)  # Other groups, in order.
    planned: int = 0
    done: int = 0
    seconds: float = 0.0
    rest: float = 0.0

    @property
    def own_step(self) -> tuple[GraphTotals, str] | None:
        """The step that gets the ``rest``. Without one, the group has a line of its own."""
        return self.steps[0] if self.graph and self.steps else None


class Compute:
    """The task groups and the graphs of one compute, which has this ``number`` in its run."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.groups: dict[str, TaskGroup] = {}
        self.graphs: dict[str, GraphTotals] = {}  # By their tokens.

    def expect(self, keys: Iterable[Any], inputs_of: InputsOf) -> None:
        """Count these tasks as planned."""
        by_group: dict[str, list[Any]] = defaultdict(list)
        for key in keys:
            by_group[group_of(key)].append(key)
        for name, own in by_group.items():
            group = self.group(own[0])
            group.planned += len(own)
            for key in dict.fromkeys((own[0], own[-1])):
                group.inputs |= {x: None for x in map(group_of, inputs_of(key)) if x != name}
        for graph in self.graphs.values():
            for name, steps in _groups_of(graph.outline).items() if graph.outline else ():
                if (found := self.groups.get(name)) and not found.graph:
                    found.graph, found.steps = graph, [(graph, step) for step in steps]

    def group(self, key: Any) -> TaskGroup:
        """Return a task's group."""
        if (group := self.groups.get(name := group_of(key))) is None:
            if len(self.groups) >= _MAX_GROUPS:
                return self.groups.setdefault(_OTHERS, TaskGroup(_OTHERS))
            group = self.groups[name] = TaskGroup(name_of(key))
            if (token := token_of(key)) and find_outline(token):
                self.graph(token)
        return group

    def graph(self, token: str) -> GraphTotals:
        if token not in self.graphs:
            self.graphs[token] = GraphTotals(token, find_outline(token))
        return self.graphs[token]

    @property
    def is_under_way(self) -> bool:
        return any(group.done < group.planned for group in self.groups.values())

    @property
    def seconds(self) -> float:
        return sum(group.seconds for group in self.groups.values())


def _groups_of(outline: Outline) -> dict[str, Sequence[str]]:
    """Return the steps of each task group, also of those that only hand a read its partitions."""
    tokens = ((x, token_of((x.source,))) for x in outline.steps)
    inputs = {x.source: [x.name] for x, token in tokens if token and not find_outline(token)}
    return {**inputs, **outline.groups}
