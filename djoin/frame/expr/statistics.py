"""Gather what is known about one input of a join."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from djoin.compat.expr import Expr
from djoin.frame.exec.input import pass_over_keys
from djoin.frame.expr.inputs import whole_scan, with_source
from djoin.frame.expr.lineage import layouts_of
from djoin.frame.expr.sizes import estimate_bytes, is_filtered
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.strategies.merge import in_order
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import NULL, plain
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import Encoder
from djoin.plan.layout import with_layout
from djoin.plan.spec import Field, Level, Side
from djoin.plan.statistics import InputStats, KeyRange, open_ended
from djoin.storage.source import dtype_of


@dataclass(frozen=True)
class Survey:
    facts: InputStats
    by_key_range: Expr  # The input with one partition per span, for a merge.


def survey(frame: Expr, keys: tuple[Field, ...], fields: Sequence[Field]) -> Survey:
    """From metadata alone. ``fields`` are all that the join reads."""
    nbytes = estimate_bytes(frame, fields)
    narrowest = sum(getattr(dtype_of(frame._meta, field), "itemsize", 8) for field in fields)
    rows = (nbytes or 0) // max(1, narrowest)
    facts = InputStats(frame.npartitions, nbytes, filtered=is_filtered(frame), rows=rows)
    if not keys:
        return Survey(facts, frame)
    facts = with_layout(facts, layouts_of(frame), keys, len(keys))
    if facts.key_ranges is None and facts.partitioner is None:
        scan = whole_scan(frame)
        if scan is not None and (found := scan.source.by_key_range(keys, facts.nbytes or 0)):
            return Survey(replace(facts, key_ranges=found[1]), with_source(frame, scan, found[0]))
        facts = replace(facts, key_ranges=_division_spans(frame, keys, facts.nbytes))
    return Survey(facts, frame)


def _division_spans(
    frame: Expr, keys: Sequence[Field], nbytes: int | None
) -> list[KeyRange] | None:
    """Both ends count as inside, since Dask lets a key span two partitions."""
    index = frame._meta.index
    usable = keys[0] == Level(0) and index.nlevels == 1 and frame.known_divisions
    if not usable or isinstance(index.dtype, pd.CategoricalDtype):  # Those go by category order.
        return None
    edges = [plain(division) for division in frame.divisions]
    if any(edge is NULL for edge in edges):
        return None
    may_hold_nulls = not (isinstance(index.dtype, np.dtype) and index.dtype.kind in "biu")
    share = nbytes and nbytes // frame.npartitions
    return [
        KeyRange(
            (edges[i],),
            open_ended((edges[i + 1],), len(keys)),
            i,
            f"partition {i}",
            share,
            may_hold_nulls,
        )
        for i in range(frame.npartitions)
    ]


def with_measured_spans(
    facts: InputStats, frame: Expr, keys: Sequence[Field], domains: Sequence[Domain], side: Side
) -> InputStats:
    """Read the keys once, now, to find each partition's bounds and check its order."""
    shape = BatchSchema.of(f"the {side} side", frame._meta, keys, ())
    share = facts.nbytes and facts.nbytes // facts.npartitions
    key_ranges = pass_over_keys(frame, shape, partial(_measure, domains, side, share))
    return replace(
        facts, key_ranges=[key_range for key_range in key_ranges if key_range is not None]
    )


def _measure(
    domains: Sequence[Domain], side: Side, nbytes: int | None, index: int, keys: Batch
) -> KeyRange | None:
    if not len(keys):
        return None
    label, width = f"partition {index}", len(domains)
    in_order(Encoder(domains), side, label, keys, width, strict=True)
    return KeyRange(keys.key(0, width), keys.key(len(keys) - 1, width), index, label, nbytes)
