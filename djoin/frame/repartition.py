"""``partition`` and ``sort`` for frames: from their checked arguments to a lazy frame."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.compat.expr import Expr, OptimizerBarrier, frame_of, meta_of
from djoin.frame.expr.inputs import as_expr, without_huge_partitions
from djoin.frame.expr.key_pass import pass_over_keys
from djoin.frame.expr.key_types import with_key_case_matched
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.expr.repartition import RepartitionByKey, Repartitioning
from djoin.frame.expr.sizes import estimate_bytes
from djoin.frame.schema.batch import BatchSchema, name_of
from djoin.frame.schema.keys import fields_named, require_partitionable
from djoin.kernels.columns.batch import Batch
from djoin.kernels.sort.ranges import quantile_boundaries
from djoin.plan.layout import Layout
from djoin.plan.partitioners import DescendingRanges, Partitioner, RangePartitioner
from djoin.plan.planner import choose_transport
from djoin.plan.spec import Field, descending_flags
from djoin.plan.statistics import InputStats
from djoin.runtime.resources import current_resources
from djoin.storage.source import dtypes_of

# Enough that a sort's partition is within about a tenth of its fair share.
_SAMPLES_PER_OUTPUT = 200


def partition(data: Any, on: Any, partitioner: Partitioner, sort: bool) -> Any:
    frame = with_key_case_matched(as_expr(data, "The frame"), on)
    keys = fields_named(meta_of(frame), on, "The frame")
    require_partitionable(meta_of(frame), keys, partitioner)
    if any(Layout(keys, partitioner, ordered) in layouts_of(frame) for ordered in (True, sort)):
        return frame_of(frame)
    frame = without_huge_partitions(frame)
    return _repartitioned(frame, keys, partitioner, [False] * len(keys) if sort else None)


def sort(data: Any, by: Any, ascending: bool | Sequence[bool], npartitions: int | None) -> Any:
    frame = without_huge_partitions(with_key_case_matched(as_expr(data, "The frame"), by))
    keys = fields_named(meta_of(frame), by, "The frame")
    descending = descending_flags(ascending, len(keys))
    schema = require_partitionable(meta_of(frame), keys, None)
    ranges = _sampled_ranges(frame, schema, descending, npartitions or frame.npartitions)
    return _repartitioned(frame, keys, ranges, descending)


def _repartitioned(
    frame: Expr,
    keys: tuple[Field, ...],
    partitioner: Partitioner,
    descending: Sequence[bool] | None,
) -> Any:
    stats = InputStats(frame.npartitions, estimate_bytes(frame))
    dtypes = dtypes_of(meta_of(frame)).values()
    transport = choose_transport([stats], partitioner.n, current_resources(), dtypes)
    target = Repartitioning(keys, partitioner, descending, transport)
    return frame_of(RepartitionByKey(OptimizerBarrier(frame), target))


def _sampled_ranges(
    frame: Expr, schema: BatchSchema, descending: Sequence[bool], count: int
) -> Partitioner:
    """Sample the keys now, and return up to ``count`` ranges of about equally many rows."""
    boundaries = []
    if count > 1:
        size = max(20, _SAMPLES_PER_OUTPUT * count // frame.npartitions)
        sample = Batch.concat(pass_over_keys(frame, schema, partial(_sample, size=size)))
        names = [name_of(key) for key in schema.fields]
        boundaries = quantile_boundaries(sample, names, descending, count)
    if any(descending):
        return DescendingRanges(boundaries, descending)
    return RangePartitioner(boundaries)


def _sample(index: int, keys: Batch, size: int) -> Batch:
    """Return some of the keys, with a last column of how many rows each stands for."""
    rows = np.random.default_rng(index).choice(len(keys), min(size, len(keys)), replace=False)
    weights = pa.array(np.full(len(rows), len(keys) / max(1, len(rows))))
    return Batch([*keys.take(rows).columns, weights], len(rows))
