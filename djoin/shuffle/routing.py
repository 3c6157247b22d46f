"""The plan that a shuffle makes as it runs, and the partition and role that it gives each row.

A row normally goes to the partition of its key's hash. A *hot key* has too many rows for one task,
so it gets several *salts*: numbers that are added to its partition id, to spread its rows over
that many neighbouring partitions. Keys are known here by their hash alone, so two that share a
hash are merely treated alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import partition_ids
from djoin.kernels.hash.key_set import KeySet
from djoin.plan.resources import Resources
from djoin.plan.spec import JoinSpec, Side


class Role(IntEnum):
    """The purpose for which a row goes to a join task. ``hot_keys`` explains the roles."""

    PLAIN = 0  # To meet all of the other side's rows of its key.
    PROBE = 1  # A hot row of the heavier side, to be paired with the other side's copies.
    LONE = 2  # A row that comes out alone or not at all, as the other side's witnesses say.
    COPY = 3  # A copy of a hot row of the lighter side, for the probe rows.
    WITNESS = 4  # Not a row, but a key that its side has, and how many rows have it.
    JOINED = 5  # A row of the result, made in the split task because the other side was tiny.


def channel_of(side: Side, role: Role) -> int:
    """Return the channel in which an exchange carries a side's rows of one role."""
    return side * len(Role) + role


def side_and_role(channel: int) -> tuple[Side, Role]:
    return Side(channel // len(Role)), Role(channel % len(Role))


@dataclass(frozen=True)
class HotKeys:
    """The hot keys' hashes in ascending order, each with its heavier side and number of salts."""

    hashes: Array = field(default_factory=lambda: np.empty(0, np.uint32))
    heavier: Array = field(default_factory=lambda: np.empty(0, np.int64))
    salts: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.hashes)

    def find(self, hashes: Array) -> tuple[Array, Array]:
        """Return the numbers of the rows that are hot, and each one's position among the keys."""
        at = np.searchsorted(self.hashes[:-1], hashes)
        rows = np.flatnonzero(self.hashes[at] == hashes)
        return rows, at[rows]


@dataclass(frozen=True)
class RowAssignment:
    """Where some rows go.

    ``slots`` has each row's role and partition id in one number, so that one pass splits the rows
    by both. ``copied`` and ``witnessed`` are the numbers of the hot rows that every salt of their
    key also needs, as a copy or as a witness.
    """

    slots: Array
    copied: Array
    witnessed: Array


@dataclass(frozen=True)
class ShufflePlan:
    """A shuffle's hot keys, key filters and tiny side, if any. Every split task follows it."""

    count: int  # Of output partitions.
    hot: HotKeys = field(default_factory=HotKeys)
    # For each side's rows: the other side's key hashes, or its lowest and highest normalized key.
    filters: Sequence[KeySet | tuple[int, int] | None] = (None, None)
    tiny: Side | None = None  # A side that turned out small enough to broadcast.
    build: Any = None  # That side's rows.
    # For a side that the filters or ``build`` come from, the checksum of each partition's keys.
    checksums: Sequence[Mapping[int, int]] = ({}, {})

    def __sizeof__(self) -> int:
        return sum(part.__sizeof__() for part in (*self.filters, self.build))

    def lone_partitions(self, resources: Resources) -> int:
        """Return how many tasks share the tiny side's rows, and the witnesses sent for them."""
        return min(self.count, 1 + self.count * self.__sizeof__() // resources.target_bytes)

    def assign(
        self,
        spec: JoinSpec,
        side: Side,
        hashes: Array,
        nulls: Array | None,
        source: int,
        by_position: bool,
    ) -> RowAssignment:
        """Assign the rows of input partition ``source``, spreading hot and null keys.

        A rerun must assign as the first run did. So rows take turns ``by_position`` only if their
        order is sure to be the same. Otherwise all of the partition's rows take one salt.
        """

        def turns(count: int) -> Array:
            return source + np.arange(count) if by_position else np.full(count, source)

        slots, none = partition_ids(hashes, self.count), np.empty(0, np.int64)
        copied = witnessed = none
        unmatchable = None if spec.nulls_equal else nulls
        if len(self.hot):
            rows, keys = self.hot.find(hashes)
            if unmatchable is not None:
                rows, keys = rows[~unmatchable[rows]], keys[~unmatchable[rows]]
            pairs = spec.has_condition or not spec.is_semi_or_anti
            probes = (self.hot.heavier[keys] == int(side)) & pairs
            salts = turns(len(rows)) % self.hot.salts[keys]
            if spec.unique[side]:  # Its repeats must meet, for validation to see them.
                salts[:] = 0
            roles = np.where(probes, Role.PROBE, Role.LONE)
            slots[rows] = (slots[rows] + salts) % self.count + roles * self.count
            copied, witnessed = (rows[~probes], rows[probes]) if pairs else (none, rows)
            witnessed = none if spec.has_condition else witnessed
        if unmatchable is not None:
            slots[unmatchable] = turns(int(np.count_nonzero(unmatchable))) % self.count
        return RowAssignment(slots, copied, witnessed)

    def to_every_salt(self, hashes: Array) -> tuple[Array, Array]:
        """Return each hot row's number once per salt of its key, and that salt's partition id."""
        salts = self.hot.salts[self.hot.find(hashes)[1]]
        rows = np.repeat(np.arange(len(hashes)), salts)
        nth = np.arange(len(rows)) - np.repeat(np.cumsum(salts) - salts, salts)
        return rows, (partition_ids(hashes, self.count)[rows] + nth) % self.count
