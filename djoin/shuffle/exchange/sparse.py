"""The sparse exchange, for sources that each reach a few destinations, known in advance.

A source returns ``{destination: shard}``, where a shard is any object that can be pickled. It uses
ordinary tasks, and links a source only to the destinations that it reaches. So no destination waits
for any other source, and the graph grows only with the number of links. Shards are held as Dask
holds any result, and arrive in the order of their sources.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dask.sizeof import sizeof

from djoin.compat.tasks import GraphNode, List, Task, producer_task
from djoin.graph import Graph
from djoin.shuffle.exchange.shards import ReceivedShards


@dataclass(frozen=True)
class _Shards:
    """One source's shards. It is a class because Dask would take a plain dict apart to send it."""

    source: int
    by_destination: Mapping[int, Any]

    def __sizeof__(self) -> int:
        return sum(map(sizeof, self.by_destination.values()))


def exchange(
    graph: Graph,
    sources: Sequence[Task],
    reaches: Sequence[Sequence[int]],
    count: int,
    are_tiny: bool = False,
) -> list[GraphNode]:
    """Add the exchange to the graph, and return a node for each of ``count`` destinations.

    ``reaches`` lists, for each source, the destinations that it may have shards for. A source
    with only one runs inside that destination's task, so its shard never moves. If the sources
    ``are_tiny``, sending all of one's shards costs less than a task to pick each.
    """
    inputs: list[list[GraphNode]] = [[] for _ in range(count)]
    for i, (source, destinations) in enumerate(zip(sources, reaches, strict=True)):
        new_task = Task if source.dependencies else producer_task
        task = new_task(source.key, _Shards, i, source)
        if len(destinations) == 1:
            inputs[destinations[0]].append(task)
            continue
        shards = graph.add(task)
        for d in destinations:
            picked = Task(graph.key("slice", i, d), _pick, shards, d)
            inputs[d].append(shards if are_tiny else graph.add(picked))
    return [Task(None, _receive, List(*own), d) for d, own in enumerate(inputs)]


def _pick(shards: _Shards, destination: int) -> _Shards:
    own = shards.by_destination
    return _Shards(shards.source, {destination: own[destination]} if destination in own else {})


def _receive(sent: Sequence[_Shards], destination: int) -> ReceivedShards:
    reached = (x for x in sent if destination in x.by_destination)
    return ReceivedShards([(x.source, x.by_destination[destination]) for x in reached])
