"""Line up two hash layouts where one bucket count is a multiple of the other.

Bucket ``j`` of ``m`` holds exactly the keys of buckets ``j``, ``j + m``, ... of the larger
count, so each is cut into those few slices and nothing is shuffled.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from djoin.compat.expr import Expr
from djoin.compat.tasks import GraphNode
from djoin.errors import LayoutError
from djoin.frame.exec.input import JoinInput
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.expr.repartition import RepartitionByKey, Repartitioning
from djoin.frame.expr.scan import OptimizerBarrier
from djoin.frame.schema.keys import KeyPairs
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import show
from djoin.kernels.hash.buckets import key_hashes, partition_ids
from djoin.plan.layout import Layout
from djoin.plan.partitioners import HashPartitioner, Partitioner
from djoin.plan.spec import SIDES
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import sparse


def with_equal_buckets(
    frames: Sequence[Expr], keys: KeyPairs, wanted: Partitioner | None
) -> list[Expr]:
    """The frames, with a coarser side cut as finely as the other, or as ``wanted``."""
    hashed = [
        next(
            (
                x.partitioner
                for x in layouts_of(frames[s])
                if x.keys == keys[s] and isinstance(x.partitioner, HashPartitioner)
            ),
            None,
        )
        for s in SIDES
    ]
    finest = wanted or max(filter(None, hashed), key=lambda found: found.n, default=None)
    return [
        _Refine(OptimizerBarrier(frame), Repartitioning(key, finest, None, Transport()))
        if own and isinstance(finest, HashPartitioner) and own != finest and finest.n % own.n == 0
        else frame
        for frame, key, own in zip(frames, keys, hashed, strict=True)
    ]


class _Refine(RepartitionByKey):
    def layouts(self) -> Sequence[Layout]:
        (finer,) = super().layouts()
        was_sorted = any(x.keys == finer.keys and x.sorted for x in layouts_of(self.frame))
        return [replace(finer, sorted=was_sorted)]

    def _deliveries(self, graph: Graph, feed: JoinInput) -> list[GraphNode]:
        reaches = [range(i, self.npartitions, len(feed)) for i in range(len(feed))]
        sources = [
            graph.task("refine", i, _slices, feed.batch(i), feed.shape.width, reach)
            for i, reach in enumerate(reaches)
        ]
        return sparse.exchange(graph, sources, reaches, self.npartitions)


def _slices(batch: Batch, width: int, reach: range) -> dict[int, Batch]:
    hashes, nulls = key_hashes(batch.columns[:width])
    places = partition_ids(hashes, reach.stop)
    if nulls is not None:
        places[nulls] = reach.start
    for row in np.flatnonzero(places % reach.step != reach.start)[:1].tolist():
        raise LayoutError(
            f"Partition {reach.start} of a side with {reach.step} buckets holds the key "
            f"{show(batch.key(row, width))}, which belongs in partition "
            f"{places[row] % reach.step}. Write or partition that side again."
        )
    return batch.split(places, reach.stop)
