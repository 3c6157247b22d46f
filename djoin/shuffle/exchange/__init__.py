"""Exchanges, which move data from one set of tasks to another without looking inside it.

A *source* is a task that splits its data into *shards*, and returns ``{destination: shard}``. A
*destination* is the number of a task on the receiving side, from 0. A shard is any object that
can be pickled, and a source leaves out the destinations that it has nothing for.

An *exchange* adds to a graph the tasks that move the shards, and returns one node for each
destination, to be nested in that destination's task. The node gives a ``ReceivedShards``: the
destination's shards in the order of their sources. That order makes results repeatable and sorts
stable.

There are four exchanges:

- ``staged`` uses ordinary tasks, so it runs on any scheduler.
- ``p2p`` sends shards straight from worker to worker, for large jobs on a cluster.
- ``storage`` keeps a frame's shards in a shared folder, where they outlive any worker.
- ``sparse`` is for sources that each reach a few destinations, known in advance.

``shards`` has the containers that shards move in, ``serialization`` turns a shard into bytes, and
``spill`` keeps those bytes on disk.
"""

from collections.abc import Sequence

from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import p2p, staged
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.spill import waiting
from djoin.shuffle.exchange.storage import tasks as storage


def all_to_all(
    graph: Graph, sources: Sequence[Task], count: int, transport: Transport
) -> list[GraphNode]:
    """Add the exchange that the planner chose, in which any source may reach any destination.

    ``sources`` must not be in the graph yet. Return a node for each of ``count`` destinations.
    """
    if not sources:
        return [ReceivedShards([])] * count
    if transport.directory is not None:
        return storage.exchange(graph, sources, count, transport.directory)
    if transport.on_disk or transport.most_held is not None:
        sources = [Task(source.key, waiting, source, transport) for source in sources]
    if transport.peer_to_peer:
        return p2p.exchange(graph, sources, count)
    return staged.exchange(graph, sources, count, transport.max_fan)
