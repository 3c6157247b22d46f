"""Send records to their partitions, or check that they lie there."""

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
from djoin.kernels.compiled import Array, empty, frozen
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Side
from djoin.plan.statistics import Resources
from djoin.runtime.validation import first_stray, misplaced
from djoin.shuffle.exchange import staged
from djoin.shuffle.exchange.shards import ReceivedShards

Place = Callable[[Sequence[Any]], Array]  # Keys to partitions


def run_bytes(resources: Resources) -> int:
    """How many pickled bytes a task unpacks at once. As objects they take several times that."""
    return max(1, resources.target_bytes // 4)


def shard_limit(resources: Resources) -> int:
    """A task receives many pieces, so one above this waits on disk."""
    return run_bytes(resources) // 16


def pieces_of(chunk: Chunk, places: Array, count: int) -> Iterator[tuple[int, Chunk]]:
    """The records of each place that has any, in their present order."""
    order = empty(len(places))
    edges = group_rows(frozen(places), count, order)
    rows = order.tolist()
    keys, records = ([column[row] for row in rows] for column in chunk)
    for i in np.flatnonzero(np.diff(edges)).tolist():
        yield i, (keys[edges[i] : edges[i + 1]], records[edges[i] : edges[i + 1]])


def split(chunks: Iterable[Chunk], place: Place, count: int, limit: int) -> dict[int, SpillBuffer]:
    spools: dict[int, SpillBuffer] = {}
    for chunk in chunks:
        for i, piece in pieces_of(chunk, place(chunk[0]), count):
            if i not in spools:
                spools[i] = SpillBuffer(limit)
            spools[i].add(piece)
    return spools


def exchange(
    graph: Graph, sources: Sequence[Task], count: int, resources: Resources
) -> list[GraphNode]:
    """Always through tasks, since the bag optimiser breaks Dask's peer-to-peer barrier."""
    deliveries = staged.exchange(graph, sources, count, resources.max_fan)
    return [Task(None, _spools, delivery) for delivery in deliveries]


def _spools(delivery: ReceivedShards) -> "BufferedChunks":
    return BufferedChunks([spool for _, spool in delivery])


class BufferedChunks:
    """One input's spools at a destination, which read as one stream of chunks."""

    def __init__(self, spools: Sequence[SpillBuffer]) -> None:
        self.spools = spools
        self.records = sum(spool.records for spool in spools)
        self.nbytes = sum(spool.nbytes for spool in spools)

    def __iter__(self) -> Iterator[Chunk]:
        return chain.from_iterable(self.spools)


def checked_in_place(
    chunks: Iterable[Chunk], side: Side, partitioner: Partitioner, partition: int, nulls_equal: bool
) -> Iterator[Chunk]:
    for keys, records in chunks:
        places, key_at = partitioner._partition_ids_of_values(keys), partial(_key_at, keys)
        if found := first_stray(places, partition, key_at, nulls_equal):
            raise misplaced(side, partition, *found, partitioner)
        yield keys, records


def _key_at(keys: Sequence[Any], row: int) -> Key:
    return as_key(keys[row])
