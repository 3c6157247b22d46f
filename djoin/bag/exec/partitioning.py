"""Split records into shards by partition id, exchange the shards, and check a claimed layout.

A shard of records is pickled, and goes through an exchange as one row of a batch.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.bag.exec.keys import Chunk
from djoin.bag.exec.spill_buffer import SpillBuffer, pickled
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import KeyTypeError
from djoin.graph import Graph
from djoin.kernels.columns.arrays import contiguous
from djoin.kernels.columns.batch import Batch, group_rows
from djoin.kernels.columns.values import Key, as_key
from djoin.kernels.compiled import Array, empty, read_only, text_buffers
from djoin.kernels.hash.buckets import value_hashes
from djoin.plan.partitioners import Partitioner
from djoin.plan.resources import Resources
from djoin.plan.selection import choose_transport
from djoin.plan.spec import Side
from djoin.plan.statistics import InputStats
from djoin.plan.strategies import Transport
from djoin.runtime.validation import first_misplaced, misplaced
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.rerun_check import KeyChecksum

PartitionIdsOf = Callable[[Sequence[Any]], Array]  # Gives each key's partition id.


def run_bytes(resources: Resources) -> int:
    """Return how many pickled bytes a task may unpickle at once, as for one sorted run.

    It is a part of the target size, since the objects take several times as much as their pickles.
    """
    return max(1, resources.target_bytes // 4)


def shard_limit(resources: Resources) -> int:
    """Return the size above which a partition that waits for its task spills. Many may wait."""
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
    """Return a buffer for each partition id that has records. One above ``limit`` bytes spills."""
    parts: dict[int, SpillBuffer] = {}
    for chunk in chunks:
        for i, selected in split_chunk(chunk, ids_of(chunk[0]), count):
            if i not in parts:
                parts[i] = SpillBuffer(limit)
            parts[i].add(selected)
    return parts


def blocks_of(
    routed: Iterable[tuple[Chunk, Array | int]], count: int, resources: Resources
) -> Iterator[Block]:
    """Give the blocks of some chunks, which each come with their ids as ``Block.split`` takes them.

    A row of a block is a shard's pickle and its number of records.
    """
    shards: list[tuple[int, bytes, int]] = []
    nbytes = 0
    for chunk, ids in routed:
        own = (
            [(ids, chunk)]
            if isinstance(ids, int)
            else split_chunk(chunk, ids, ids.max(initial=0) + 1)
        )
        for i, selected in own:
            shards.append((i, pickled(selected), len(selected[0])))
            nbytes += len(shards[-1][1])
        if nbytes > run_bytes(resources):
            yield from _as_blocks(shards, count)
            shards, nbytes = [], 0
    yield from _as_blocks(shards, count)


def _as_blocks(shards: Sequence[tuple[int, bytes, int]], count: int) -> list[Block]:
    if not shards:
        return []
    ids, pickles, records = zip(*shards, strict=True)
    rows = Batch([pa.array(pickles, pa.large_binary()), pa.array(records, pa.int64())], len(ids))
    return Block.split(rows, np.array(ids), count)


def records_in(rows: Batch) -> int:
    """Return how many records some rows of a block hold."""
    return int(rows.columns[1].to_numpy().sum())


def buffers_of(resources: Resources, received: ReceivedShards) -> dict[int, SpillBuffer]:
    """Return a destination's records, as one buffer for each channel that has any."""
    buffers: dict[int, SpillBuffer] = defaultdict(lambda: SpillBuffer(run_bytes(resources)))
    for channel, rows in received:
        offsets, data = text_buffers(contiguous(rows.columns[0]))
        buffers[channel].extend(data[offsets[0] : offsets[-1]].tobytes(), records_in(rows))
    return dict(buffers)


def transport_for(sources: Sequence[InputStats], count: int, resources: Resources) -> Transport:
    """Choose how to move a bag's records. They are pickles, which never go to shared storage.

    A bag's local scheduler has processes by default, and those share nothing but tasks' results.
    """
    exchange = "auto" if resources.exchange == "storage" else resources.exchange
    exchange = exchange if resources.distributed else "tasks"
    transport = choose_transport(sources, count, replace(resources, exchange=exchange))
    return replace(transport, on_disk=False, most_held=run_bytes(resources))


def shuffled(
    graph: Graph, streams: Sequence[Task], ids_of: PartitionIdsOf, count: int, resources: Resources
) -> list[GraphNode]:
    """Return, for each of ``count`` partitions, a nested task that gives its ``BufferedChunks``."""
    sources = [
        graph.task("split", i, _split_by, ids_of, count, resources, stream)
        for i, stream in enumerate(streams)
    ]
    transport = transport_for([InputStats(len(streams))], count, resources)
    return [
        Task(None, _as_chunks, resources, x) for x in all_to_all(graph, sources, count, transport)
    ]


def _split_by(
    ids_of: PartitionIdsOf, count: int, resources: Resources, chunks: Iterable[Chunk]
) -> Iterator[Block]:
    checksum = KeyChecksum()

    def routed() -> Iterator[tuple[Chunk, Array]]:
        for chunk in chunks:
            add_keys(chunk[0], checksum)
            yield chunk, ids_of(chunk[0])

    yield from blocks_of(routed(), count, resources)
    checksum.require_same()


def add_keys(keys: Sequence[Any], checksum: KeyChecksum) -> None:
    """Add keys to a checksum. Those that a sort or a broadcast takes with no hash add nothing."""
    if checksum.is_kept:
        with suppress(KeyTypeError):
            checksum.add_hashes(value_hashes(keys)[0])


def _as_chunks(resources: Resources, received: ReceivedShards) -> "BufferedChunks":
    return BufferedChunks(list(buffers_of(resources, received).values()))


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
