"""The peer-to-peer exchange, for large jobs on a cluster. It runs on Dask's shuffle service.

Each destination belongs to one worker. A source pushes its shards straight to those workers, and
each worker appends all that it receives to one file. A barrier task waits for every source, and
only then do the destinations read. So the graph has one task for each source, and one more.

A worker holds in memory only a bounded send buffer, and where each shard lies in its file.
Shards arrive in any order, and are put in their sources' order when they are read. Dask restarts
the exchange if it loses a worker, and a full disk raises ``LimitError``.

A graph that was planned for a cluster may still be computed on a local scheduler, which has no
shuffle service. There the shards pass through the barrier task as ordinary results.
"""

import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from distributed import get_worker

from djoin.compat.p2p import await_barrier, barrier_task, collect_shards, send_shards
from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.shuffle.exchange.serialization import SpilledShard, concat_bytes, pack, read_bytes
from djoin.shuffle.exchange.shards import ReceivedShards, ShardMap, combine, label, receive
from djoin.shuffle.exchange.spill import spill_error

# The shards from one source to one worker: a row of (destination, bytes) for each, and their bytes.
_Bundle = tuple[Array, Array]


def exchange(graph: Graph, sources: Sequence[Task], count: int) -> list[GraphNode]:
    """Add the exchange to the graph, and return a node for each of ``count`` destinations.

    The graph's id identifies the exchange to Dask, so each view of a graph can have only one.
    """
    shuffle_id = graph.id
    senders = [
        graph.add(Task(source.key, _send, shuffle_id, i, source))
        for i, source in enumerate(sources)
    ]
    barrier = graph.add(barrier_task(shuffle_id, _barrier, senders, count, _ShardFile))
    return [Task(None, _receive, shuffle_id, destination, barrier) for destination in range(count)]


# On a cluster, the next three pass on the id of Dask's attempt at the exchange. On a local
# scheduler they pass on the shards themselves.


def _send(shuffle_id: str, source: int, shards: Mapping[int, Any]) -> int | ShardMap:
    try:
        get_worker()
    except ValueError:
        return label(source, shards)
    return send_shards(shuffle_id, source, shards)


def _barrier(shuffle_id: str, *sent: Any) -> int | ShardMap:
    if isinstance(sent[0], ShardMap):
        return combine(sent)
    return await_barrier(shuffle_id, sent)


def _receive(shuffle_id: str, destination: int, barrier: int | ShardMap) -> ReceivedShards:
    if isinstance(barrier, ShardMap):
        return receive([barrier], destination)
    received: ReceivedShards = collect_shards(shuffle_id, barrier, destination)
    return received


class _ShardFile:
    """The file of all the shards that one worker receives. It is a ``compat.p2p.ShardStore``."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "shards"
        # For each destination, the source, the offset and the length of each of its shards.
        self._index: dict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def bundle(self, shards: Mapping[int, Any]) -> _Bundle:
        packed = {destination: pack(shard) for destination, shard in shards.items()}
        lengths = [(destination, sum(map(len, blocks))) for destination, blocks in packed.items()]
        data = concat_bytes([block for blocks in packed.values() for block in blocks])
        return np.array(lengths), data

    def store(self, source: int, bundle: _Bundle) -> int:
        lengths, data = bundle
        try:
            with self._path.open("ab") as file:
                offset = file.tell()
                file.write(data.data)
        except OSError as error:
            raise spill_error(self._path.parent.parent, error.strerror) from error
        for destination, nbytes in lengths.tolist():
            self._index[destination].append((source, offset, nbytes))
            offset += nbytes
        return data.nbytes

    def collect(self, destination: int) -> ReceivedShards:
        """Return the shards unread, since together they may be more than memory holds."""
        if destination not in self._index:
            return ReceivedShards([])
        read = _OpenFile(self._path).read
        return ReceivedShards(
            [
                (source, SpilledShard(read, offset, nbytes))
                for source, offset, nbytes in sorted(self._index[destination])
            ]
        )


class _OpenFile:
    """A file that is kept open, so that it stays readable if a restarted exchange removes it."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)

    def read(self, start: int, nbytes: int) -> Array:
        return read_bytes(self._file, start, nbytes)
