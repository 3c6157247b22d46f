"""The planner's statistics for an input that is a frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr, meta_of
from djoin.frame.expr.inputs import largest_share, whole_scan, with_source
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.expr.sink import pass_over_keys
from djoin.frame.expr.sizes import estimate, is_filtered
from djoin.frame.strategies.merge import in_order
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import NULL, plain
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import KeyEncoder
from djoin.plan.estimates import Estimate
from djoin.plan.layout import with_layout
from djoin.plan.spec import Field, Level, Side
from djoin.plan.statistics import InputStats, KeyRange, open_ended, sized


@dataclass(frozen=True)
class AnalyzedInput:
    """An input with its statistics. A merge reads ``by_key_range``, a partition for each range."""

    frame: Expr
    stats: InputStats
    estimate: Estimate | None
    by_key_range: Expr


def analyze(frame: Expr, keys: tuple[Field, ...], fields: Sequence[Field]) -> AnalyzedInput:
    """Find an input's statistics from metadata alone. ``fields`` are all that the join reads."""
    size = estimate(frame)
    stats = sized(frame.npartitions, size, fields, is_filtered(frame))
    nbytes = stats.nbytes
    stats = replace(stats, largest_bytes=round((nbytes or 0) * largest_share(frame)))
    if not keys:
        return AnalyzedInput(frame, stats, size, frame)
    stats = with_layout(stats, layouts_of(frame), keys, len(keys))
    if stats.key_ranges is None and stats.partitioner is None:
        scan = None if frame.known_divisions else whole_scan(frame)
        if scan is not None and (found := scan.source.by_key_range(keys, nbytes or 0)):
            source, key_ranges = found
            stats = replace(stats, key_ranges=key_ranges)
            return AnalyzedInput(frame, stats, size, with_source(frame, scan, source))
        stats = replace(stats, key_ranges=_ranges_of_divisions(frame, keys, nbytes))
    return AnalyzedInput(frame, stats, size, frame)


def _ranges_of_divisions(
    frame: Expr, keys: Sequence[Field], nbytes: int | None
) -> list[KeyRange] | None:
    index = meta_of(frame).index
    usable = keys[0] == Level(0) and index.nlevels == 1 and frame.known_divisions
    if not usable or isinstance(index.dtype, pd.CategoricalDtype):  # Those go by category order.
        return None
    edges = [plain(division) for division in frame.divisions]
    if any(edge is NULL for edge in edges):
        return None
    may_hold_nulls = not (isinstance(index.dtype, np.dtype) and index.dtype.kind in "biu")
    # Both ends count as inside, since Dask lets one key lie in two neighbouring partitions.
    return [
        KeyRange(
            low=(edges[i],),
            high=open_ended((edges[i + 1],), len(keys)),
            number=i,
            label=f"partition {i}",
            nbytes=nbytes and nbytes // frame.npartitions,
            stray_nulls=may_hold_nulls,
        )
        for i in range(frame.npartitions)
    ]


def with_measured_ranges(
    frame: Expr, stats: InputStats, side: Side, keys: Sequence[Field], domains: Sequence[Domain]
) -> InputStats:
    """Read the keys once, now, to find each partition's key range and check its order."""
    share = stats.nbytes and stats.nbytes // stats.npartitions
    key_ranges = pass_over_keys(frame, keys, partial(_measure, domains, side, share))
    return replace(stats, key_ranges=[r for r in key_ranges if r is not None])


def _measure(
    domains: Sequence[Domain], side: Side, nbytes: int | None, index: int, keys: Batch
) -> KeyRange | None:
    if not len(keys):
        return None
    label, width = f"partition {index}", len(domains)
    in_order(KeyEncoder(domains), side, label, keys, width, strict=True)
    return KeyRange(keys.key(0, width), keys.key(len(keys) - 1, width), index, label, nbytes)
