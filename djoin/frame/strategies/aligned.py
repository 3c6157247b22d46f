"""The aligned join, also called a partition-wise join.

It needs both sides placed by one partitioner, which each task checks. Nothing moves and nothing
spills: a task holds the two partitions of one number. It merges them if both are sorted, and
otherwise builds a hash table on the shorter. The output keeps the layout.
"""

from collections.abc import Sequence
from typing import Any

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import BatchInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.validation import require_placed
from djoin.frame.strategies.merge import Slice, merge_join
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import stage
from djoin.plan.spec import SIDES
from djoin.plan.strategies import Aligned, AlignedMerge


def join_tasks(
    joiner: FrameJoiner, inputs: Sequence[BatchInput], strategy: Aligned | AlignedMerge
) -> list[GraphNode]:
    return [
        Task(None, _join, joiner, strategy, i, *(inputs[side].batch(i) for side in SIDES))
        for i in range(strategy.partitioner.n)
    ]


def _join(
    joiner: FrameJoiner, strategy: Aligned | AlignedMerge, index: int, *batches: Batch
) -> Any:
    with stage(joiner.tag, "join", index) as metrics:
        for side in SIDES:
            keys = joiner.keys_of(batches[side])
            require_placed(side, keys, strategy.partitioner, index, joiner.spec.nulls_equal)
        if isinstance(strategy, Aligned):
            return joiner.output.partition([joiner.join(batches, metrics)], metrics)
        slices = [Slice(side, f"partition {index}", batches[side]) for side in SIDES]
        return merge_join(joiner, slices, metrics, strict=True)
