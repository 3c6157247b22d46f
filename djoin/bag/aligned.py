"""The partition join.

Needs both sides placed by one partitioner, which each task checks. Nothing moves. A task holds
its right partition by key, and the left one streams past and keeps its order.
"""

from collections.abc import Sequence

from djoin.bag.inputs import Feed, streamed
from djoin.bag.joiner import Joiner
from djoin.bag.merge import merge_partitions
from djoin.bag.placing import checked_in_place
from djoin.dask_internals import GraphNode, Task
from djoin.plan.choice import Aligned, AlignedMerge
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import RIGHT, SIDES


def build(joiner: Joiner, feeds: Sequence[Feed], choice: Aligned | AlignedMerge) -> list[GraphNode]:
    count = range(choice.partitioner.n)
    # A merge holds next to nothing, so don't let Dask hold its inputs, unless djoin made them.
    unheld = [
        s for s in SIDES if isinstance(choice, AlignedMerge) and not feeds[s].facts().partitioner
    ]
    nested = streamed(feeds, [(side, i) for side in unheld for i in count])
    left, right = (
        in_place(
            joiner,
            side,
            [nested.get((side, i)) or feeds[side].chunks(i) for i in count],
            choice.partitioner,
        )
        for side in SIDES
    )
    if isinstance(choice, AlignedMerge):
        return [Task(None, merge_partitions, joiner, i, left[i], right[i]) for i in count]
    return [Task(None, joiner.hash_join, i, RIGHT, left[i], right[i]) for i in count]


def in_place(
    joiner: Joiner, side: int, streams: Sequence[Task], partitioner: Partitioner
) -> list[GraphNode]:
    return [
        Task(None, checked_in_place, stream, side, partitioner, i, joiner.spec.nulls_equal)
        for i, stream in enumerate(streams)
    ]
