"""The checks that a task makes of a batch's keys: that they are unique, placed and sorted."""

from collections.abc import Callable
from functools import partial

from djoin.errors import ValidationError
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import Key
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.encoding import NormalizedKeys
from djoin.kernels.sort.order import first_unsorted_row
from djoin.messages import Message, Option, Phrase, Python, Shell
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Diff, JoinSpec, Side
from djoin.runtime.validation import (
    first_misplaced,
    misplaced,
    out_of_order,
    require_no_repeats,
    shown_keys,
)

_AGES = "old", "new"


def require_unique(spec: JoinSpec, side: Side, keys: Batch, table: HashTable) -> None:
    """Raise if a key repeats. ``table`` is on those keys."""
    repeated = (keys.key(row, len(keys.columns)) for row in table.repeated_rows())
    if not isinstance(spec.match, Diff):
        require_no_repeats(side, repeated)
    elif shown := shown_keys(repeated):
        cause = f"A diff needs one row for each key, but these repeat in the {_AGES[side]} rows: "
        remedy = Phrase("add columns to {}", Option("on"))
        raise ValidationError(Message(f"{cause}{shown}.", remedy, "drop the duplicates"))


# A shuffle and djoin.partition trust a stored layout, so neither mends one that is false.
PLACE_AGAIN = tuple(
    Phrase("if the rows were stored that way, run {} with another number of buckets", compact)
    for compact in (Python("djoin.compact"), Shell("djoin compact"))
)


def misplaced_row(
    keys: Batch, partitioner: Partitioner, partition: int, nulls_equal: bool
) -> tuple[Key, int] | None:
    """Return the first key that doesn't belong in this partition, and where it does."""
    key_at = partial(keys.key, width=len(keys.columns))
    return first_misplaced(partitioner._partition_ids(keys), partition, key_at, nulls_equal)


def require_placed(
    side: Side, keys: Batch, partitioner: Partitioner, partition: int, nulls_equal: bool
) -> None:
    """Raise unless the partitioner puts all of the keys in this partition."""
    if found := misplaced_row(keys, partitioner, partition, nulls_equal):
        raise misplaced(side, partition, *found, partitioner, *PLACE_AGAIN)


def require_sorted(
    side: Side, keys: Batch, encoded: NormalizedKeys, label: Callable[[int], str]
) -> None:
    """Raise unless the keys ascend. ``label`` names the input partition that a row came from."""
    row = first_unsorted_row(encoded)
    if row is not None:
        width = len(keys.columns)
        raise out_of_order(side, label(row), keys.key(row - 1, width), keys.key(row, width))
