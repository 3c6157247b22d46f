"""The errors for rows that break what the join was told about them."""

from collections.abc import Callable, Sequence

import numpy as np

from djoin.errors import LayoutError, ValidationError
from djoin.kernels.columns.values import Key, holds_null, show
from djoin.kernels.compiled import Array
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Side

SHOWN_KEYS = 5


def repeated(side: Side, keys: Sequence[Key]) -> ValidationError:
    return ValidationError(
        f"validate= says that the {side} side's keys are unique, but these repeat: "
        f"{', '.join(map(show, keys))}. Drop the duplicates, or relax validate=."
    )


def first_stray(
    places: Array, partition: int, key_at: Callable[[int], Key], nulls_equal: bool
) -> tuple[Key, int] | None:
    """The first key that belongs elsewhere, and where. Unmatchable nulls may lie anywhere."""
    if places.min(initial=partition) == places.max(initial=partition):
        return None
    for row in np.flatnonzero(places != partition).tolist():
        if nulls_equal or not holds_null(key_at(row)):
            return key_at(row), int(places[row])
    return None


def misplaced(
    side: Side, partition: int, key: Key, home: int, partitioner: Partitioner
) -> LayoutError:
    return LayoutError(
        f"Partition {partition} of the {side} side holds the key {show(key)}, which "
        f"{partitioner._describe()} puts in partition {home}. Lay the side out with "
        "djoin.partition, or use strategy='shuffle'."
    )


def out_of_order(side: Side, where: str, before: Key, after: Key) -> LayoutError:
    return LayoutError(
        f"The {side} side isn't sorted by the key: in {where}, {show(after)} comes "
        f"after {show(before)}. Sort it with djoin.sort, or use strategy='auto'."
    )
