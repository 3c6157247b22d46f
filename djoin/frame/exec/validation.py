"""The checks that tasks make on their rows: uniqueness, placement and order."""

from collections.abc import Callable
from functools import partial

from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import Key
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.encoding import Keys
from djoin.kernels.sort.order import first_disorder
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Side
from djoin.runtime.validation import SHOWN_KEYS, first_stray, misplaced, out_of_order, repeated


def require_unique(side: Side, keys: Batch, table: HashTable) -> None:
    rows = table.repeated_rows()[:SHOWN_KEYS].tolist()
    if rows:
        raise repeated(side, [keys.key(row, len(keys.columns)) for row in rows])


def misplaced_row(
    keys: Batch, partitioner: Partitioner, partition: int, nulls_equal: bool
) -> tuple[Key, int] | None:
    key_at = partial(keys.key, width=len(keys.columns))
    return first_stray(partitioner._partition_ids(keys), partition, key_at, nulls_equal)


def require_placed(
    side: Side, keys: Batch, partitioner: Partitioner, partition: int, nulls_equal: bool
) -> None:
    if found := misplaced_row(keys, partitioner, partition, nulls_equal):
        raise misplaced(side, partition, *found, partitioner)


def require_sorted(side: Side, keys: Batch, encoded: Keys, label: Callable[[int], str]) -> None:
    """``label`` names the partition that holds a row."""
    row = first_disorder(encoded)
    if row is not None:
        width = len(keys.columns)
        raise out_of_order(side, label(row), keys.key(row - 1, width), keys.key(row, width))
