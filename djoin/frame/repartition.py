"""Find a sort's boundaries from a sample of the keys."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from djoin.compat.expr import Expr
from djoin.frame.exec.input import pass_over_keys
from djoin.frame.schema.batch import BatchSchema, name_of
from djoin.kernels.columns.batch import Batch
from djoin.kernels.sort.ranges import quantile_cuts
from djoin.plan.partitioners import DescendingRanges, Partitioner, RangePartitioner

# Enough that a partition is within about a tenth of its fair share.
_SAMPLES_PER_OUTPUT = 200


def sampled_ranges(
    frame: Expr, shape: BatchSchema, descending: Sequence[bool], count: int
) -> Partitioner:
    """Up to ``count`` ranges of about equal rows. Equal keys always share a range."""
    cuts = []
    if count > 1:
        size = max(20, _SAMPLES_PER_OUTPUT * count // frame.npartitions)
        sample = Batch.concat(pass_over_keys(frame, shape, partial(_sample, size=size)))
        cuts = quantile_cuts(sample, [name_of(key) for key in shape.fields], descending, count)
    return DescendingRanges(cuts, descending) if any(descending) else RangePartitioner(cuts)


def _sample(index: int, keys: Batch, size: int) -> Batch:
    """Some keys, then a column of how many rows each stands for."""
    rows = np.random.default_rng(index).choice(len(keys), min(size, len(keys)), replace=False)
    weights = pa.array(np.full(len(rows), len(keys) / max(1, len(rows))))
    return Batch([*keys.take(rows).columns, weights], len(rows))
