"""The checks that tasks make on their rows: uniqueness, placement and order."""

from collections.abc import Callable

import numpy as np

from djoin.kernels.batch import Batch
from djoin.kernels.keys import Keys
from djoin.kernels.ordered import first_disorder
from djoin.kernels.table import HashTable
from djoin.kernels.values import Key, holds_null
from djoin.plan.faults import SHOWN_KEYS, misplaced, out_of_order, repeated
from djoin.plan.partitioners import Partitioner


def require_unique(side: int, keys: Batch, table: HashTable) -> None:
    rows = table.repeated_rows()[:SHOWN_KEYS].tolist()
    if rows:
        raise repeated(side, [keys.key(row, len(keys.columns)) for row in rows])


def misplaced_row(
    keys: Batch, partitioner: Partitioner, partition: int, nulls_equal: bool
) -> tuple[Key, int] | None:
    """The first key that belongs elsewhere, and where. Unmatchable nulls may lie anywhere."""
    places = partitioner._place(keys)
    for row in map(int, np.flatnonzero(places != partition)):
        key = keys.key(row, len(keys.columns))
        if nulls_equal or not holds_null(key):
            return key, int(places[row])
    return None


def require_placed(
    side: int, keys: Batch, partitioner: Partitioner, partition: int, nulls_equal: bool
) -> None:
    if found := misplaced_row(keys, partitioner, partition, nulls_equal):
        raise misplaced(side, partition, *found, partitioner)


def require_sorted(side: int, keys: Batch, encoded: Keys, label: Callable[[int], str]) -> None:
    """``label`` names the partition that holds a row."""
    row = first_disorder(encoded)
    if row is not None:
        width = len(keys.columns)
        raise out_of_order(side, label(row), keys.key(row - 1, width), keys.key(row, width))
