"""The staged exchange, made of ordinary tasks, for local schedulers and small jobs.

To link every source to every destination would take sources times destinations tasks. So a
*staged* exchange moves shards in several rounds. Each round cuts every range of destinations into
narrower ranges, and for each of those combines the shards of neighbouring sources. After the last
round each range is one destination. The graph stays near-linear in the number of partitions, and
no task has more than ``max_fan`` inputs, unless the exchange is so small that one round makes at
most ``max_fan`` squared tasks.

Shards are held as Dask holds any result, and are never opened or merged. Only neighbours are
combined, so the shards stay in the order of their sources.
"""

import math
from collections.abc import Sequence

from djoin.compat.tasks import GraphNode, List, Task, TaskRef
from djoin.graph import Graph, gc_paused
from djoin.shuffle.exchange.shards import combine, label, pick, receive


@gc_paused()
def exchange(graph: Graph, sources: Sequence[Task], count: int, max_fan: int) -> list[GraphNode]:
    """Add the exchange to the graph, and return a node for each of ``count`` destinations."""
    rounds = 1
    while max_fan**rounds < max(len(sources), count) and len(sources) * count > max_fan**2:
        rounds += 1
    labelled = [graph.add(Task(source.key, label, i, source)) for i, source in enumerate(sources)]
    # For each range of destinations, the shard maps that hold its shards, in source order.
    maps_by_range = {range(count): labelled}
    for rounds_left in range(rounds, 1, -1):
        maps_by_range = {
            narrower: _combine_neighbours(
                graph, _pick_from_each(graph, maps, narrower, rounds_left), narrower, rounds_left
            )
            for destinations, maps in maps_by_range.items()
            for narrower in _split_range(destinations, rounds_left)
        }
    return [
        Task(None, receive, List(*_pick_from_each(graph, maps, range(d, d + 1), rounds_left=1)), d)
        for destinations, maps in maps_by_range.items()
        for d in destinations
    ]


def _fan(count: int, rounds: int) -> int:
    """Return the least factor that, applied in each round, takes ``count`` down to one."""
    return math.ceil(math.pow(count, 1 / rounds) - 1e-9)


def _split_range(destinations: range, rounds_left: int) -> list[range]:
    step = math.ceil(len(destinations) / _fan(len(destinations), rounds_left))
    return [destinations[start : start + step] for start in range(0, len(destinations), step)]


def _pick_from_each(
    graph: Graph, maps: Sequence[TaskRef], destinations: range, rounds_left: int
) -> list[TaskRef]:
    """Add a small task beside each map, so that only the wanted shards cross the network."""
    first = destinations.start
    return [
        graph.add(Task(graph.key("pick", rounds_left, first, i), pick, shard_map, destinations))
        for i, shard_map in enumerate(maps)
    ]


def _combine_neighbours(
    graph: Graph, maps: list[TaskRef], destinations: range, rounds_left: int
) -> list[TaskRef]:
    first, fan = destinations.start, _fan(len(maps), rounds_left)
    return [
        graph.add(
            Task(graph.key("regroup", rounds_left, first, i), combine, List(*maps[i : i + fan]))
        )
        for i in range(0, len(maps), fan)
    ]
