"""What the broadcast joins of frames and bags share.

It needs one side, the build side, to fit in a worker. That side's partitions are weighed where
they are read, so that one too large fails before it is gathered. It then goes to each worker once.
The probe side's partitions stay where they are, and keep their order. Nothing here spills,
but a frame's side that ``auto`` chose is gathered by other tasks, which do.

If build rows come out alone, as in an outer join, no one probe knows which those are. So each
probe also returns a *matched set* of the build rows that it met, and one last partition is made
from the union of those.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic

from dask.sizeof import sizeof

from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.graph import Graph, after
from djoin.plan.spec import Side
from djoin.runtime.build_side import BuildSide
from djoin.runtime.joiner import Joiner, PartT
from djoin.runtime.limits import require_broadcast_fits
from djoin.runtime.memory import make_room


@dataclass(frozen=True)
class Probed:
    """What one probe gives: a partition of the result, and its matched set.

    It is a class because Dask takes a tuple apart when it sends one to another worker.
    """

    output: Any
    matched: Any

    def __sizeof__(self) -> int:
        return int(sizeof(self.output) + sizeof(self.matched))


def add_probed(graph: Graph, probes: Sequence[GraphNode]) -> tuple[list[GraphNode], list[TaskRef]]:
    """Add tasks that each give a ``Probed``, and return nodes for their outputs and their sets."""
    refs = [graph.add(graph.task("probe", i, after, probe)) for i, probe in enumerate(probes)]
    # Tasks of their own, so that only the matched sets move to where they are united.
    sets = [graph.task("matched", i, attrgetter("matched"), ref) for i, ref in enumerate(refs)]
    return [Task(None, attrgetter("output"), ref) for ref in refs], list(map(graph.add, sets))


@dataclass(frozen=True)
class Builder(ABC, Generic[PartT]):
    """The tasks that gather ``side`` as the build side. A subclass supplies the step that reads."""

    joiner: Joiner[PartT]
    side: Side

    def add_build(self, graph: Graph, inputs: Sequence[GraphNode]) -> TaskRef:
        """Add the tasks that gather the build side, and return a reference to it."""
        return graph.add(graph.task("build", 0, self.build, *self.parts(graph, inputs)))

    def parts(self, graph: Graph, inputs: Sequence[GraphNode]) -> list[GraphNode]:
        """Return the build task's arguments: the side's parts, and a task that has weighed them."""
        parts = [graph.add(graph.task("read", i, self.read, i, x)) for i, x in enumerate(inputs)]
        weights = [
            graph.add(graph.task("weigh", i, self.joiner.weight, part))
            for i, part in enumerate(parts)
        ]
        return [List(*parts), graph.fold("weight", self.require_fits, weights)]

    def build(self, parts: Sequence[PartT], *_weighed: object) -> BuildSide[Any]:
        """Gather the parts into the build side."""
        weight = self.require_fits([self.joiner.weight(part) for part in parts])
        make_room(weight // 2)  # The parts themselves are already in memory.
        return self.joiner.build(self.side, parts)

    def require_fits(self, weights: Sequence[int]) -> int:
        """Return the sum of some parts' weights. Raise if a worker can't spare that much."""
        return require_broadcast_fits(self.joiner.spec, self.side, self.joiner.resources, weights)

    @abstractmethod
    def read(self, index: int, rows: Any) -> PartT:
        """Return one partition of the build side, and count it."""
