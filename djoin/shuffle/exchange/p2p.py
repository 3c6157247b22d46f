"""The peer-to-peer exchange, for large jobs. On a cluster it runs on Dask's shuffle service.

Each worker owns a range of destinations. A source sends each worker one slice of each of its
blocks, and the worker merges what it receives into runs. A barrier task waits for every source, and
only then do the destinations read. So the graph has one task for each source, and one more.

A worker holds in memory a bounded send buffer, the blocks that it is gathering, and its first runs.
The others go to its disk. Dask restarts the exchange if it loses a worker, and a full disk raises
``LimitError``.

A local scheduler has no shuffle service. Its threads share one store, which a first task makes. If
they can't, as when a graph was planned for a cluster, the blocks pass through the barrier task.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from djoin.compat.p2p import await_barrier, barrier_task, collect_shards, send_shards
from djoin.compat.tasks import GraphNode, Task
from djoin.compat.worker import active_worker, running_worker, size_of
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.runs import Runs, labelled, receive, waiting
from djoin.shuffle.exchange.serialization import concat_bytes, pack, unpack
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.store import RunStore

# A worker's exchanges keep runs in this part of its memory, and the rest on disk.
_HELD_FRACTION = 16


def exchange(
    graph: Graph, sources: Sequence[Task], count: int, transport: Transport
) -> list[GraphNode]:
    """Add the exchange to the graph, and return a node for each of ``count`` destinations.

    The graph's id identifies the exchange to Dask, so each view of a graph can have only one.
    """
    shuffle_id, store = graph.id, None
    if transport.is_local:
        store = graph.add_broadcast(graph.task("exchange-open", 0, _open, transport, len(sources)))
    senders = [
        graph.add(Task(source.key, _send, shuffle_id, transport, store, i, source))
        for i, source in enumerate(sources)
    ]
    new_end = partial(_WorkerEnd, transport)
    barrier = graph.add(barrier_task(shuffle_id, _barrier, senders, count, new_end))
    return [Task(None, _receive, shuffle_id, destination, barrier) for destination in range(count)]


def _open(transport: Transport, sources: int) -> RunStore:
    return RunStore(transport, 0 if transport.on_disk else sources * (transport.most_held or 0))


# On a cluster, the next three pass on the id of Dask's attempt at the exchange.


def _send(
    shuffle_id: str,
    transport: Transport,
    store: RunStore | None,
    source: int,
    blocks: Iterable[Block],
) -> int | RunStore | Runs:
    is_on_cluster, blocks = running_worker() is not None, labelled(source, blocks)
    if store is not None and not is_on_cluster:
        store.add(blocks)
        return store
    # All blocks are made first, so that a source which fails has sent nothing, and can be retried.
    runs = waiting(blocks, transport)
    return (
        send_shards(shuffle_id, source, (Runs([run]) for run in runs.runs))
        if is_on_cluster
        else runs
    )


def _barrier(shuffle_id: str, *sent: Any) -> int | Runs:
    if isinstance(sent[0], RunStore):
        return sent[0].finished()
    if isinstance(sent[0], Runs):
        return Runs([run for own in sent for run in own.runs])
    return await_barrier(shuffle_id, sent)


def _receive(shuffle_id: str, destination: int, barrier: int | Runs) -> ReceivedShards:
    runs = (
        barrier if isinstance(barrier, Runs) else collect_shards(shuffle_id, barrier, destination)
    )
    return receive([runs], destination)


class _WorkerEnd:
    """One worker's end of the exchange. It is a ``compat.p2p.ShardStore``."""

    def __init__(self, transport: Transport) -> None:
        worker = active_worker()
        self._store = RunStore(transport, size_of(worker)[1] // _HELD_FRACTION if worker else 0)

    def bundle(self, runs: Runs, destinations: range, is_remote: bool) -> Array | None:
        own = runs.between(destinations.start, destinations.stop)
        return concat_bytes(pack(own, compresses=is_remote)) if own.runs else None

    def store(self, bundles: Sequence[Array]) -> None:
        self._store.add(block for bundle in bundles for block in unpack(bundle).blocks())

    def collect(self) -> Runs:
        return self._store.finished()
