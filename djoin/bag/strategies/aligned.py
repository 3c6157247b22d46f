"""The partition join.

Needs both sides placed by one partitioner, which each task checks. Nothing moves. A task holds
its right partition by key, and the left one streams past and keeps its order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from djoin.bag.exec.joiner import Joiner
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


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[KeyedBag], choice: Aligned | AlignedMerge
) -> list[GraphNode]:
    count, merging = range(choice.partitioner.n), isinstance(choice, AlignedMerge)
    # A merge holds next to nothing, so don't let Dask hold its inputs, unless djoin made them.
    unheld = [side for side in SIDES if merging and not feeds[side].stats().partitioner]
    nested = fused_streams(feeds, [(side, i) for side in unheld for i in count])
    left, right = (
        in_place(graph, joiner, side, feeds[side], choice.partitioner, nested) for side in SIDES
    )
    if merging:
        return [Task(None, merge_partitions, joiner, i, left[i], right[i]) for i in count]
    return [Task(None, _join, joiner, i, left[i], right[i]) for i in count]


def _join(joiner: Joiner, index: int, *sides: Iterable[Chunk]) -> Iterator[Any]:
    def outputs() -> Iterator[Iterable[Any]]:
        with stage(joiner.tag, "join", index) as metrics:
            yield from joiner.hash_join(RIGHT, sides, metrics)

    return chain.from_iterable(outputs())


def in_place(
    graph: Graph,
    joiner: Joiner,
    side: Side,
    feed: KeyedBag,
    partitioner: Partitioner,
    nested: Mapping[InputPartition, Task] | None = None,
) -> list[GraphNode]:
    own, nested = graph.within(str(side)), nested or {}
    streams = [nested.get((side, i)) or feed.kept(own, i) for i in range(len(feed))]
    return [
        Task(None, checked_in_place, stream, side, partitioner, i, joiner.spec.nulls_equal)
        for i, stream in enumerate(streams)
    ]
