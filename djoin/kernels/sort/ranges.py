"""Order a batch by its leading columns, and place its rows among boundaries."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, objects, physical_type, plain_values
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import NULL, Key
from djoin.kernels.compiled import Array
from djoin.kernels.keys.encoding import Encoder, domains_for
from djoin.kernels.sort.order import count_not_above, sort_order


def sort_batch(batch: Batch, names: Sequence[str], descending: Sequence[bool] = ()) -> Batch:
    """Stable, with nulls last. ``names`` describe the key columns, for errors."""
    domains = domains_for(batch, batch, [(name, name) for name in names])
    (keys,) = Encoder(domains, descending=descending).learn(batch, ordered=True)
    return batch.take(sort_order(keys))


def quantile_cuts(
    sample: Batch, names: Sequence[str], descending: Sequence[bool], count: int
) -> list[Key]:
    """Distinct keys that cut a sample, whose last column is a weight, into ``count`` parts."""
    if not len(sample):
        return []
    sample = sort_batch(sample, names, descending)
    weights = sample.columns[-1].to_numpy()
    midpoints = np.cumsum(weights) - weights / 2
    rows = np.searchsorted(midpoints, weights.sum() * np.arange(1, count) / count)
    keys = [sample.key(row, len(names)) for row in (0, *rows[rows < len(sample)].tolist())]
    return [key for before, key in pairwise(keys) if key != before and key[0] is not NULL]


def range_partition_ids(keys: Batch, cuts: Sequence[Key], descending: Sequence[bool] = ()) -> Array:
    """For each row, how many of the sorted cuts are at or before its key."""
    if not cuts:
        return np.zeros(len(keys), np.int64)
    boundaries = Batch([_column_of(values) for values in zip(*cuts, strict=True)], len(cuts))
    domains = domains_for(keys, boundaries, [("the key", "the boundaries")] * len(keys.columns))
    encoded = Encoder(domains, descending=descending).learn(keys, boundaries, ordered=True)
    return count_not_above(*encoded)


def _column_of(values: Sequence[Any]) -> Column:
    """Arrow if one type holds the values exactly, which keeps the placing compiled."""
    held = [None if value is NULL else value for value in values]
    try:
        column = pa.array(pd.Series(held))
    except (pa.ArrowException, OverflowError):
        return objects(held)
    exact = not pa.types.is_nested(column.type) and plain_values(column) == list(values)
    return column.cast(physical_type(column.type)) if exact else objects(held)
