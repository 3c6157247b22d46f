"""The shuffle join of bags, also called a reduce-side join.

It needs nothing of its inputs. Each side that isn't already in place is split and exchanged. A
task builds a table of the smaller side's records, and the other side streams past. If they are too
many, it does a grace hash join: it splits both sides again, spills the parts, and joins one at a
time. No order is kept.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from djoin.bag.exec.joiner import BagJoiner
from djoin.bag.exec.keys import Chunk
from djoin.bag.exec.partitioning import BufferedChunks, buffers_of, split
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, SpillBuffer
from djoin.bag.inputs import KeyedBag
from djoin.bag.strategies.aligned import in_place
from djoin.bag.strategies.hash_routing import ChunkRouter
from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side
from djoin.plan.strategies import Shuffle, Transport
from djoin.runtime.resplit import part_count
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.routing import Role, side_and_role


def outputs(
    graph: Graph,
    joiner: BagJoiner,
    sides: Sequence[KeyedBag],
    strategy: Shuffle,
    transport: Transport,
) -> list[GraphNode]:
    router, count = ChunkRouter.of(joiner, strategy), strategy.partitioner.n
    plan, streams = router.plan(graph, sides)
    sources = [
        task
        for side in SIDES
        if strategy.moves[side]
        for task in router.split_tasks(graph, side, streams[side], plan, transport)
    ]
    received = all_to_all(graph, sources, count, transport)
    left, right = (
        [None] * count
        if strategy.moves[side]
        else in_place(graph, joiner, side, sides[side], strategy.partitioner)
        for side in SIDES
    )
    return [Task(None, _join, router, i, received[i], left[i], right[i]) for i in range(count)]


def _join(
    router: ChunkRouter, index: int, received: ReceivedShards, *placed: Iterable[Chunk] | None
) -> Iterator[Any]:
    def made() -> Iterator[Iterable[Any]]:
        with stage(router.tag, "join", index) as metrics:
            buffers: dict[tuple[Side, Role], list[SpillBuffer]] = defaultdict(list)
            for channel, buffer in buffers_of(router.resources, received).items():
                buffers[side_and_role(channel)].append(buffer)
            sides = [
                BufferedChunks(buffers[side, Role.PLAIN]) if chunks is None else chunks
                for side, chunks in zip(SIDES, placed, strict=True)
            ]
            # A side in place has no known size. The one that moved is the smaller, as a rule.
            sizes = [s.nbytes if isinstance(s, BufferedChunks) else math.inf for s in sides]
            build = LEFT if sizes[LEFT] < sizes[RIGHT] else RIGHT
            for part in _in_parts(router.joiner, sides, sizes[build], metrics):
                yield from router.joiner.hash_join(build, part, metrics)
            yield from router.join_by_role(buffers, metrics)

    return chain.from_iterable(made())


def _in_parts(
    joiner: BagJoiner, sides: Sequence[Iterable[Chunk]], build_bytes: float, metrics: StageMetrics
) -> Iterator[Sequence[Iterable[Chunk]]]:
    """Give pairs of streams that hold every record of their keys, and are small enough to join."""
    weight = MEMORY_PER_PICKLED_BYTE * build_bytes
    if weight == math.inf or (count := part_count(weight, joiner.resources)) is None:
        yield sides
        return
    left, right = (split(chunks, partial(_local_ids, count), count, limit=0) for chunks in sides)
    metrics.counters["spilled_bytes"] = sum(s.nbytes for s in (*left.values(), *right.values()))
    for number in sorted({0, *left, *right}):
        yield left.pop(number, ()), right.pop(number, ())


def _local_ids(count: int, keys: Sequence[Any]) -> Array:
    # Within one process Python's own hash will do, and it takes every key.
    return np.fromiter((hash((key,)) % count for key in keys), np.int64, len(keys))
