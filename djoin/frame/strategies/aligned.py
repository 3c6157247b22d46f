"""The partition join.

Needs both sides placed by one partitioner, which each task checks. Nothing moves: partition i
meets partition i, with a hash table on the shorter. The output keeps the layout.
"""

from collections.abc import Sequence

import pandas as pd

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import Joiner
from djoin.frame.exec.validation import require_placed
from djoin.frame.strategies.merge import merge_join
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import stage
from djoin.plan.spec import SIDES
from djoin.plan.strategies import Aligned, AlignedMerge


def build(
    joiner: Joiner, feeds: Sequence[JoinInput], choice: Aligned | AlignedMerge
) -> list[GraphNode]:
    return [
        Task(None, _join, joiner, choice, i, *(feed.batch(i) for feed in feeds))
        for i in range(choice.partitioner.n)
    ]


def _join(
    joiner: Joiner, choice: Aligned | AlignedMerge, index: int, *batches: Batch
) -> pd.DataFrame:
    with stage(joiner.tag, "join", index) as metrics:
        for side, batch in zip(SIDES, batches, strict=True):
            keys = joiner.keys_of(batch)
            require_placed(side, keys, choice.partitioner, index, joiner.spec.nulls_equal)
        if isinstance(choice, Aligned):
            return joiner.output.frame([joiner.hash_join(batches, metrics)], metrics)
        return merge_join(joiner, [[(f"partition {index}", b)] for b in batches], True, metrics)
