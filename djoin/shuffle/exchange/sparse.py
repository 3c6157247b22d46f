"""The sparse exchange, for sources that each reach a few destinations, known in advance.

It uses ordinary tasks, and links a source only to the destinations that it reaches. So no
destination waits for any other source, and the graph grows only with the number of links. Shards
are held as Dask holds any result, and arrive in the order of their sources.
"""

from collections.abc import Sequence

from djoin.compat.tasks import GraphNode, List, Task, producer_task
from djoin.graph import Graph
from djoin.shuffle.exchange.shards import label, pick, receive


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
        task = new_task(source.key, label, i, source)
        if len(destinations) == 1:
            inputs[destinations[0]].append(task)
            continue
        shard_map = graph.add(task)
        for d in destinations:
            picked = Task(graph.key("slice", i, d), pick, shard_map, range(d, d + 1))
            inputs[d].append(shard_map if are_tiny else graph.add(picked))
    return [Task(None, receive, List(*shard_maps), d) for d, shard_maps in enumerate(inputs)]
