"""The aligned join of bags, which joins each partition with the one of the same id.

It needs both sides laid out by one partitioner, which each task checks, and it moves nothing. A
task holds its right partition as the build side and spills nothing. The left partition streams past
and keeps its order. If the partitions are sorted too, the task merges them instead: see ``merge``.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from djoin.bag.exec.joiner import BagJoiner
from djoin.bag.exec.keys import Chunk
from djoin.bag.exec.partitioning import checked_in_place
from djoin.bag.inputs import KeyedBag
from djoin.bag.strategies.merge import merge_partitions
from djoin.bag.streaming import InputPartition, fused_streams
from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.observe.metrics import stage
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import RIGHT, SIDES, Side
from djoin.plan.strategies import Aligned, AlignedMerge


def outputs(
    graph: Graph, joiner: BagJoiner, sides: Sequence[KeyedBag], strategy: Aligned | AlignedMerge
) -> list[GraphNode]:
    """Return a nested task for each partition of the result."""
    ids, merging = range(strategy.partitioner.n), isinstance(strategy, AlignedMerge)
    # A merge holds next to nothing, so Dask shouldn't hold its inputs as lists either. A side that
    # djoin laid out stays a task of its own.
    streamed_sides = [side for side in SIDES if merging and not sides[side].stats().partitioner]
    fused = fused_streams(sides, [(side, i) for side in streamed_sides for i in ids])
    left, right = (
        in_place(graph, joiner, side, sides[side], strategy.partitioner, fused) for side in SIDES
    )
    if merging:
        return [Task(None, merge_partitions, joiner, i, left[i], right[i]) for i in ids]
    return [Task(None, _hash_join, joiner, i, left[i], right[i]) for i in ids]


def _hash_join(joiner: BagJoiner, index: int, *sides: Iterable[Chunk]) -> Iterator[Any]:
    def made() -> Iterator[Iterable[Any]]:
        with stage(joiner.tag, "join", index) as metrics:
            yield from joiner.hash_join(RIGHT, sides, metrics)

    return chain.from_iterable(made())


def in_place(
    graph: Graph,
    joiner: BagJoiner,
    side: Side,
    keyed: KeyedBag,
    partitioner: Partitioner,
    fused: Mapping[InputPartition, Task] | None = None,
) -> list[GraphNode]:
    """Return a nested task for each partition of a side that isn't shuffled, to give its chunks.

    The tasks raise ``LayoutError`` for a key that the partitioner assigns to another partition.
    A partition that has a task in ``fused`` is read through that task.
    """
    subgraph, fused = graph.within(str(side)), fused or {}
    streams = [
        fused.get((side, i)) or keyed.materialized(subgraph, joiner.tag, side, i)
        for i in range(len(keyed))
    ]
    return [
        Task(None, checked_in_place, stream, side, partitioner, i, joiner.spec.nulls_equal)
        for i, stream in enumerate(streams)
    ]
