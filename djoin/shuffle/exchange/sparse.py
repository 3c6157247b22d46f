"""The exchange for sources whose few destinations are known in advance."""

from collections.abc import Sequence

from djoin.compat.tasks import GraphNode, List, Task
from djoin.graph import Graph
from djoin.shuffle.exchange.shards import deliver, pick, wrap


def exchange(
    graph: Graph, sources: Sequence[Task], reaches: Sequence[Sequence[int]], count: int
) -> list[GraphNode]:
    """A source with one destination runs inside that destination's task."""
    inbound: list[list[GraphNode]] = [[] for _ in range(count)]
    for i, (source, reach) in enumerate(zip(sources, reaches, strict=True)):
        task = Task(source.key, wrap, i, source, _data_producer=not source.dependencies)
        if len(reach) == 1:
            inbound[reach[0]].append(task)
            continue
        parcel = graph.add(task)
        for d in reach:
            inbound[d].append(
                graph.add(Task(graph.key("slice", i, d), pick, parcel, range(d, d + 1)))
            )
    return [Task(None, deliver, List(*parcels), d) for d, parcels in enumerate(inbound)]
