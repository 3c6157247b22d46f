"""Exchanges, which move rows from one set of tasks to another without looking inside them.

A *source* is a task that splits its rows among *destinations*, which are the numbers of the tasks
on the receiving side, from 0. One source's rows for one destination are a *shard*. There are
sources times destinations of those, so Python handles none by itself unless it is large. A source
returns *blocks*, which each hold many shards of one *channel*: a number that keeps unlike rows
apart, such as the two sides of a join.

An *exchange* adds to a graph the tasks that move the blocks, and returns one node for each
destination, to be nested in that destination's task. The node gives a ``ReceivedShards``: batches
in order of their channels, whose rows are in the order of their sources. That order makes results
repeatable and sorts stable.

There are four exchanges:

- ``staged`` uses ordinary tasks, so it runs on any scheduler.
- ``p2p`` sends blocks straight from worker to worker, for large jobs.
- ``storage`` keeps a frame's blocks in a shared folder, where they outlive any worker.
- ``sparse`` is for sources that each reach a few destinations, known in advance. It has no blocks.

``blocks``, ``runs`` and ``shards`` have the containers that rows move in, and ``store`` those that
wait in one process. ``serialization`` turns them into bytes, and ``spill`` keeps those on disk.
"""

from collections.abc import Sequence

from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import p2p, staged
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.storage import tasks as storage_tasks


def all_to_all(
    graph: Graph, sources: Sequence[Task], count: int, transport: Transport
) -> list[GraphNode]:
    """Add the exchange that the planner chose, in which any source may reach any destination.

    ``sources`` must not be in the graph yet. Return a node for each of ``count`` destinations.
    """
    if not sources:
        return [ReceivedShards([])] * count
    if transport.directory is not None:
        return storage_tasks.exchange(graph, sources, count, transport)
    if transport.peer_to_peer:
        return p2p.exchange(graph, sources, count, transport)
    return staged.exchange(graph, sources, count, transport)
