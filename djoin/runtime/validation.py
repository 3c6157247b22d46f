"""The checks that tasks make of a claim about their rows: that they are unique, placed or sorted.

The callers find the offending rows, each in its own form of rows. The verdicts are here.
"""

from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np

from djoin.errors import LayoutError, ValidationError
from djoin.kernels.columns.values import Key, format_key, holds_null
from djoin.kernels.compiled import Array
from djoin.messages import Message, Option, Phrase, Python
from djoin.plan.partitioners import Partitioner
from djoin.plan.selection import not_sorted
from djoin.plan.spec import Side

_SHOWN_KEYS = 5


def shown_keys(keys: Iterable[Key]) -> str:
    """Return the first few keys, for a message."""
    return ", ".join(map(format_key, islice(keys, _SHOWN_KEYS)))


def require_no_repeats(side: Side, repeated: Iterable[Key]) -> None:
    """Raise if ``repeated`` gives any key. Only the first few are taken from it, to be shown."""
    if shown := shown_keys(repeated):
        validate = Option("validate")
        cause = Phrase(
            "{} says that the {} side's keys are unique, but these repeat: {}.",
            validate,
            side,
            shown,
        )
        raise ValidationError(Message(cause, "drop the duplicates", Phrase("relax {}", validate)))


def first_misplaced(
    partition_ids: Array, partition: int, key_at: Callable[[int], Key], nulls_equal: bool
) -> tuple[Key, int] | None:
    """Return the first key that belongs in another partition than this one, and which that is.

    Null keys that match nothing may lie anywhere.
    """
    if partition_ids.min(initial=partition) == partition_ids.max(initial=partition):
        return None
    for row in np.flatnonzero(partition_ids != partition).tolist():
        if nulls_equal or not holds_null(key_at(row)):
            return key_at(row), int(partition_ids[row])
    return None


def misplaced(
    side: Side, partition: int, key: Key, home: int, partitioner: Partitioner, *remedies: Phrase
) -> LayoutError:
    """Return the error for a key that was found in ``partition`` but belongs in ``home``."""
    return LayoutError(
        Message(
            f"Partition {partition} of the {side} side holds the key {format_key(key)}, which "
            f"{partitioner._describe()} puts in partition {home}.",
            Phrase("lay the side out with {}", Python("djoin.partition")),
            Phrase("use {}", Option("strategy", "shuffle")),
            *remedies,
        )
    )


def out_of_order(side: Side, where: str, before: Key, after: Key) -> LayoutError:
    """Return the error for two neighbouring keys of a side that should be sorted."""
    return not_sorted(side, f"in {where}, {format_key(after)} comes after {format_key(before)}")
