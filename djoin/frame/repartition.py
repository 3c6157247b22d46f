"""``partition`` and ``sort`` for frames: from their checked arguments to a lazy frame."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from djoin.compat.expr import Expr, frame_of, meta_of
from djoin.frame.exec.sorting import Sorter
from djoin.frame.expr.inputs import as_expr, without_huge_partitions
from djoin.frame.expr.key_types import with_key_case_matched
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.expr.repartition import RepartitionCall, RepartitionExpr, hash_partitioner_of
from djoin.frame.expr.sink import pass_over_keys
from djoin.frame.expr.sizes import estimate, estimate_bytes
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.schema.keys import KeyPairs, fields_named, require_partitionable
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.sort.ranges import quantile_boundaries, range_partition_ids
from djoin.plan.layout import Layout
from djoin.plan.logical import Repartitioning
from djoin.plan.partitioners import (
    DescendingRanges,
    HashPartitioner,
    Partitioner,
    RangePartitioner,
    RangesBySource,
)
from djoin.plan.selection import choose_transport
from djoin.plan.spec import Field, descending_flags
from djoin.plan.statistics import InputStats
from djoin.runtime.resources import current_resources
from djoin.storage.source import dtypes_of

_UNKNOWN_WIDTH = 16  # Bytes for each value, where nothing gives the frame's size.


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
    partitioner: Partitioner | RangesBySource,
    descending: Sequence[bool] | None,
) -> Any:
    stats, resources = InputStats(frame.npartitions, estimate_bytes(frame)), current_resources()
    dtypes = dtypes_of(meta_of(frame)).values()
    transport = choose_transport([stats], partitioner.n, resources, dtypes)
    return frame_of(
        _moved(frame, keys, Repartitioning(partitioner, descending, transport, resources))
    )


def _moved(frame: Expr, keys: tuple[Field, ...], target: Repartitioning) -> Expr:
    return RepartitionExpr(frame, RepartitionCall(keys, target, [estimate(frame)]))


def with_equal_buckets(
    frames: Sequence[Expr], keys: KeyPairs, wanted: Partitioner | None
) -> list[Expr]:
    """Return a join's sides, with the coarser split as finely as the other, or as ``wanted``.

    That takes two hash layouts, where one's number of buckets is a multiple of the other's.
    """
    own = list(map(hash_partitioner_of, frames, keys))
    finest = wanted or max(filter(None, own), key=lambda found: found.n, default=None)
    if not isinstance(finest, HashPartitioner):
        return list(frames)
    return [
        _moved(frame, key, Repartitioning(finest, None, None, current_resources()))
        if found and found != finest and finest.n % found.n == 0
        else frame
        for frame, key, found in zip(frames, keys, own, strict=True)
    ]


def _sampled_ranges(
    frame: Expr, schema: BatchSchema, descending: Sequence[bool], count: int
) -> Partitioner | RangesBySource:
    """Sample the keys now, and return up to ``count`` ranges of about equally many rows."""
    boundaries, sorter = [], Sorter(schema, descending)
    if count > 1:
        sampler = partial(sorter.sample, count, frame.npartitions)
        sample = Batch.concat(pass_over_keys(frame, schema.keys_only().fields, sampler))
        boundaries = quantile_boundaries(sample, sorter.names, descending, count)
        ids = range_partition_ids(sample.first_columns(schema.width), boundaries, descending)
        if _has_hot_range(frame, np.bincount(ids, sample.columns[-1].to_numpy(), 1), count):
            return RangesBySource(sorter.boundaries_by_source(sample, count))
    if any(descending):
        return DescendingRanges(boundaries, descending)
    return RangePartitioner(boundaries)


def _has_hot_range(frame: Expr, rows: Array, count: int) -> bool:
    """Whether one of the ranges, which have these rows, has too many because they share a key."""
    is_skewed = rows.max() > 1.5 * rows.sum() / count
    if not is_skewed:
        return False
    found = estimate(frame)
    row_bytes = found.row_bytes(frame.columns) if found else _UNKNOWN_WIDTH * len(frame.columns)
    return bool(rows.max() * row_bytes > current_resources().output_target / 2)
