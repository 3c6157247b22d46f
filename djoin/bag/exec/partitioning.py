"""Split records into shards by partition id, exchange the shards, and check a claimed layout.

A *shard* is the records that one task sends to another in a shuffle, kept in a ``SpillBuffer``.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from djoin.bag.exec.keys import Chunk
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.kernels.columns.batch import group_rows
from djoin.kernels.columns.values import Key, as_key
from djoin.kernels.compiled import Array, empty, read_only
from djoin.plan.partitioners import Partitioner
from djoin.plan.resources import Resources
from djoin.plan.spec import Side
from djoin.runtime.validation import first_misplaced, misplaced
from djoin.shuffle.exchange import staged
from djoin.shuffle.exchange.shards import ReceivedShards

PartitionIdsOf = Callable[[Sequence[Any]], Array]  # Gives each key's partition id.


def run_bytes(resources: Resources) -> int:
    """Return how many pickled bytes a task may unpickle at once, as for one sorted run.

    It is a part of the target size, since the objects take several times as much as their pickles.
    """
    return max(1, resources.target_bytes // 4)


def shard_limit(resources: Resources) -> int:
    """Return the size above which a shard spills. It is small, as a task gets many shards."""
    return run_bytes(resources) // 16


def split_chunk(chunk: Chunk, ids: Array, count: int) -> Iterator[tuple[int, Chunk]]:
    """Yield each partition id that occurs in ``ids``, with its records in their original order."""
    order = empty(len(ids))
    edges = group_rows(read_only(ids), count, order)
    rows = order.tolist()
    keys, records = ([column[row] for row in rows] for column in chunk)
    for i in np.flatnonzero(np.diff(edges)).tolist():
        yield i, (keys[edges[i] : edges[i + 1]], records[edges[i] : edges[i + 1]])


def split(
    chunks: Iterable[Chunk], ids_of: PartitionIdsOf, count: int, limit: int
) -> dict[int, SpillBuffer]:
    """Return a shard for each partition id that has records. One above ``limit`` bytes spills."""
    shards: dict[int, SpillBuffer] = {}
    for chunk in chunks:
        for i, selected in split_chunk(chunk, ids_of(chunk[0]), count):
            if i not in shards:
                shards[i] = SpillBuffer(limit)
            shards[i].add(selected)
    return shards


def exchange(
    graph: Graph, sources: Sequence[Task], count: int, resources: Resources
) -> list[GraphNode]:
    """Return, for each output partition, a nested task that gives its shards as BufferedChunks.

    Shards always move through tasks, since the bag optimiser breaks Dask's peer-to-peer barrier.
    """
    received = staged.exchange(graph, sources, count, resources.max_fan)
    return [Task(None, _as_chunks, shards) for shards in received]


def _as_chunks(shards: ReceivedShards) -> "BufferedChunks":
    return BufferedChunks([buffer for _, buffer in shards])


class BufferedChunks:
    """Several spill buffers read as one stream of chunks, such as the shards that a task got."""

    def __init__(self, buffers: Sequence[SpillBuffer]) -> None:
        self.buffers = buffers
        self.records = sum(buffer.records for buffer in buffers)
        self.nbytes = sum(buffer.nbytes for buffer in buffers)

    def __iter__(self) -> Iterator[Chunk]:
        return chain.from_iterable(self.buffers)


def checked_in_place(
    chunks: Iterable[Chunk], side: Side, partitioner: Partitioner, partition: int, nulls_equal: bool
) -> Iterator[Chunk]:
    """Yield the chunks, and raise if the partitioner assigns a key to another partition."""
    for keys, records in chunks:
        ids, key_at = partitioner._partition_ids_of_values(keys), partial(_key_at, keys)
        if found := first_misplaced(ids, partition, key_at, nulls_equal):
            raise misplaced(side, partition, *found, partitioner)
        yield keys, records


def _key_at(keys: Sequence[Any], row: int) -> Key:
    return as_key(keys[row])
