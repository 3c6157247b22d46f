"""The alignment of two hash layouts where one's bucket count is a multiple of the other's.

Bucket ``j`` of ``m`` holds exactly the keys of buckets ``j``, ``j + m``, ... of the larger count.
So each bucket of the coarser side is split into those few, and nothing is shuffled.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from djoin.compat.expr import Expr, OptimizerBarrier, input_of
from djoin.compat.tasks import GraphNode
from djoin.errors import LayoutError
from djoin.frame.exec.input import JoinInput
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.expr.repartition import RepartitionByKey, Repartitioning
from djoin.frame.schema.keys import KeyPairs
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import format_key
from djoin.kernels.hash.buckets import key_hashes, partition_ids
from djoin.plan.layout import Lineage
from djoin.plan.partitioners import HashPartitioner, Partitioner
from djoin.plan.spec import SIDES, Field
from djoin.plan.strategies import Transport
from djoin.runtime.resources import current_resources
from djoin.shuffle.exchange import sparse


def with_equal_buckets(
    frames: Sequence[Expr], keys: KeyPairs, wanted: Partitioner | None
) -> list[Expr]:
    """Return the frames, with a coarser side split as finely as the other, or as ``wanted``."""
    own = [hash_partitioner_of(frames[side], keys[side]) for side in SIDES]
    finest = wanted or max(filter(None, own), key=lambda found: found.n, default=None)
    if not isinstance(finest, HashPartitioner):
        return list(frames)
    return [
        _SplitBuckets(
            OptimizerBarrier(frame),
            Repartitioning(key, finest, None, Transport(), current_resources()),
        )
        if found and found != finest and finest.n % found.n == 0
        else frame
        for frame, key, found in zip(frames, keys, own, strict=True)
    ]


def hash_partitioner_of(frame: Expr, keys: tuple[Field, ...]) -> HashPartitioner | None:
    """Return the hash partitioner that the frame's rows follow by these keys, if one is known."""
    found = (layout.partitioner for layout in layouts_of(frame) if layout.keys == keys)
    return next((x for x in found if isinstance(x, HashPartitioner)), None)


class _SplitBuckets(RepartitionByKey):
    def lineage(self) -> Lineage:
        (finer,) = super().lineage().layouts
        was_sorted = any(x.keys == finer.keys and x.sorted for x in layouts_of(input_of(self)))
        return Lineage([replace(finer, sorted=was_sorted)])

    def exchange(self, graph: Graph, rows: JoinInput) -> list[GraphNode]:
        count = self.output_count()
        destinations = [range(i, count, len(rows)) for i in range(len(rows))]
        sources = [
            graph.task("split-bucket", i, _split, rows.batch(i), rows.schema.width, finer)
            for i, finer in enumerate(destinations)
        ]
        return sparse.exchange(graph, sources, destinations, count)


def _split(batch: Batch, width: int, finer: range) -> dict[int, Batch]:
    """Split bucket ``finer.start`` of ``finer.step`` into its buckets of ``finer.stop``."""
    hashes, nulls = key_hashes(batch.columns[:width])
    ids = partition_ids(hashes, finer.stop)
    if nulls is not None:
        ids[nulls] = finer.start
    for row in np.flatnonzero(ids % finer.step != finer.start)[:1].tolist():
        raise LayoutError(
            f"Partition {finer.start} of a side with {finer.step} buckets holds the key "
            f"{format_key(batch.key(row, width))}, which belongs in partition "
            f"{ids[row] % finer.step}. Write or partition that side again."
        )
    return batch.split(ids, finer.stop)
