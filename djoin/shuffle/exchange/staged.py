"""The task-based exchange, for local schedulers and small jobs.

Each stage merges neighbouring sources and narrows the destinations, so that no task has more
than ``max_fan`` inputs and the graph stays near-linear in the partitions.
"""

import math
from collections.abc import Sequence

from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.graph import Graph, building
from djoin.shuffle.exchange.shards import combine, deliver, pick, wrap


@building()
def exchange(graph: Graph, sources: Sequence[Task], count: int, max_fan: int) -> list[GraphNode]:
    stages = 1
    while max_fan**stages < max(len(sources), count) and len(sources) * count > max_fan**2:
        stages += 1
    # For each range of destinations, the parcels that hold its pieces, in source order.
    holders = {range(count): [graph.add(Task(s.key, wrap, i, s)) for i, s in enumerate(sources)]}
    for remaining in range(stages, 1, -1):
        holders = {
            part: _merge_neighbours(
                graph, _pick_all(graph, parcels, part, remaining), part, remaining
            )
            for destinations, parcels in holders.items()
            for part in _narrow(destinations, remaining)
        }
    return [
        Task(None, deliver, List(*_pick_all(graph, parcels, range(d, d + 1), 1)), d)
        for destinations, parcels in holders.items()
        for d in destinations
    ]


def _fan(count: int, stages: int) -> int:
    return math.ceil(math.pow(count, 1 / stages) - 1e-9)


def _narrow(destinations: range, stages: int) -> list[range]:
    step = math.ceil(len(destinations) / _fan(len(destinations), stages))
    return [destinations[start : start + step] for start in range(0, len(destinations), step)]


def _pick_all(graph: Graph, parcels: Sequence[TaskRef], part: range, stage: int) -> list[TaskRef]:
    """Small tasks beside each parcel, so that only the wanted pieces cross the network."""
    return [
        graph.add(Task(graph.key("pick", stage, part.start, i), pick, parcel, part))
        for i, parcel in enumerate(parcels)
    ]


def _merge_neighbours(graph: Graph, picks: list[TaskRef], part: range, stage: int) -> list[TaskRef]:
    fan = _fan(len(picks), stage)
    return [
        graph.add(
            Task(graph.key("regroup", stage, part.start, i), combine, List(*picks[i : i + fan]))
        )
        for i in range(0, len(picks), fan)
    ]
