"""Sorts a batch by its key columns, and partitions its rows by key range.

A *boundary* is the key at which one range ends and the next starts. It belongs to the later range.
"""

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
from djoin.kernels.keys.encoding import KeyEncoder, domains_for
from djoin.kernels.sort.digits import order_by_digits
from djoin.kernels.sort.order import count_not_above, sort_order

MANY_ROWS = 2048  # Fewer are compared sooner than their keys become digits.


def sort_batch(batch: Batch, names: Sequence[str], descending: Sequence[bool] = ()) -> Batch:
    """Sort a batch by its first ``len(names)`` columns, stably and with nulls last.

    ``names`` describe those columns in errors.
    """
    domains = domains_for(batch, batch, [(name, name) for name in names])
    if len(names) > 1 and len(batch) >= MANY_ROWS:
        order = order_by_digits(batch.columns[: len(names)], descending or [False] * len(names))
        if order is not None:
            return batch.take(order)
    (keys,) = KeyEncoder(domains, descending=descending).learn(batch, ordered=True)
    return batch.take(sort_order(keys))


def quantile_boundaries(
    sample: Batch,
    names: Sequence[str],
    descending: Sequence[bool],
    count: int,
    among_nulls: bool = False,
) -> list[Key]:
    """Return boundaries that divide a sample into ``count`` key ranges of about equal weight.

    The sample's last column is each row's weight. The boundaries are distinct, and only
    ``among_nulls`` may one start with a null. So there may be fewer ranges than were asked for.
    """
    if not len(sample):
        return []
    sample = sort_batch(sample, names, descending)
    weights = sample.columns[-1].to_numpy()
    midpoints = np.cumsum(weights) - weights / 2
    rows = np.searchsorted(midpoints, weights.sum() * np.arange(1, count) / count)
    keys = [sample.key(row, len(names)) for row in (0, *rows[rows < len(sample)].tolist())]
    distinct = [key for before, key in pairwise(keys) if key != before]
    return [key for key in distinct if among_nulls or key[0] is not NULL]


def range_partition_ids(
    keys: Batch, boundaries: Sequence[Key], descending: Sequence[bool] = ()
) -> Array:
    """Return each row's partition id: how many sorted boundaries are at or before its key."""
    if not boundaries:
        return np.zeros(len(keys), np.int64)
    batch = Batch([_column_of(values) for values in zip(*boundaries, strict=True)], len(boundaries))
    domains = domains_for(keys, batch, [("the key", "the boundaries")] * len(keys.columns))
    encoded = KeyEncoder(domains, descending=descending).learn(keys, batch, ordered=True)
    return count_not_above(*encoded)


def _column_of(values: Sequence[Any]) -> Column:
    """Return plain values as a column, which is Arrow if one type holds them all exactly.

    The boundaries can then be compared with typed keys without going through Python objects.
    """
    with_none = [None if value is NULL else value for value in values]
    try:
        column = pa.array(pd.Series(with_none))
    except (pa.ArrowException, OverflowError):
        return objects(with_none)
    exact = not pa.types.is_nested(column.type) and plain_values(column) == list(values)
    return column.cast(physical_type(column.type)) if exact else objects(with_none)
