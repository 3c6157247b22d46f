"""Move pieces between tasks, blind to what they hold.

A source is a task that gives ``{destination: piece}``. Each function here adds tasks to a graph
and returns one node per destination, which gives a ``ReceivedShards`` of its pieces in the
sources' order. That order makes results repeatable and sorts stable.
"""

from collections.abc import Sequence

from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import p2p as peer
from djoin.shuffle.exchange import staged
from djoin.shuffle.exchange.spill import spill_all


def all_to_all(
    graph: Graph, sources: Sequence[Task], count: int, transport: Transport
) -> list[GraphNode]:
    if transport.on_disk:
        sources = [Task(source.key, spill_all, source) for source in sources]
    if transport.peer_to_peer:
        return peer.exchange(graph, sources, count)
    return staged.exchange(graph, sources, count, transport.max_fan)
