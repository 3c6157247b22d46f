"""Where a shuffle's rows go, once a sample has shown its hot keys and what can't match.

A hot key's rows are dealt over several tasks, its lanes. The heavier side's rows probe copies
of the lighter side's. The lighter side's own rows learn from witnesses whether they matched.
Keys are known by their hash alone, so two that share one are merely treated alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from djoin.kernels.compiled import Array
from djoin.kernels.hash.bloom import may_hold, within
from djoin.kernels.hash.buckets import partition_ids
from djoin.plan.spec import JoinSpec, Side
from djoin.plan.statistics import Resources

# A filter pays once it drops a quarter of the rows.
MOST_KEPT = 0.75


class Role(IntEnum):
    PLAIN = 0  # Meets every row of its key.
    PROBING = 1  # Makes its pairs with the other side's copies.
    SETTLING = 2  # Comes out alone or not at all, as the other side's witnesses say.
    COPY = 3
    WITNESS = 4  # A key that its side has, and how many rows have it.
    JOINED = 5  # Output, made in the split because the other side was tiny.


@dataclass(frozen=True)
class KeyFilter:
    """What the other side's keys may be."""

    bloom: Array | None
    bounds: tuple[int, int] | None

    def passes(self, hashes: Array, words: Array | None, nulls: Array | None) -> Array | None:
        """The rows that may match, or None if too many may for dropping the rest to pay."""
        kept = None if self.bloom is None else may_hold(self.bloom, hashes)
        if self.bounds is not None and words is not None:
            inside = within(words, *self.bounds)
            if nulls is not None:  # Their words are arbitrary, and a rerun must drop the same rows.
                inside &= ~nulls
            kept = inside if kept is None else np.logical_and(kept, inside, out=kept)
        pays = kept is not None and np.count_nonzero(kept) <= MOST_KEPT * len(kept)
        return kept if pays else None


@dataclass(frozen=True)
class HotKeys:
    hashes: Array = field(default_factory=lambda: np.empty(0, np.uint32))  # Ascending.
    heavier: Array = field(default_factory=lambda: np.empty(0, np.int64))
    salts: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.hashes)

    def find(self, hashes: Array) -> tuple[Array, Array]:
        """The rows that are hot, and for each which key it is."""
        at = np.searchsorted(self.hashes[:-1], hashes)
        rows = np.flatnonzero(self.hashes[at] == hashes)
        return rows, at[rows]


@dataclass(frozen=True)
class RowAssignment:
    """``slots`` holds each row's role and place as one number. The rest are row numbers."""

    slots: Array
    copied: Array
    witnessed: Array


@dataclass(frozen=True)
class ShufflePlan:
    count: int
    hot: HotKeys = field(default_factory=HotKeys)
    filters: Sequence[KeyFilter | None] = (None, None)
    tiny: Side | None = None  # A side that turned out small enough to broadcast,
    held: Any = None  # and its rows.

    def __sizeof__(self) -> int:
        blooms = (f.bloom.nbytes for f in self.filters if f and f.bloom is not None)
        return sum(blooms) + int(self.held.__sizeof__())

    @property
    def slot_count(self) -> int:
        return self.count * (Role.SETTLING + 1)

    def settling_places(self, resources: Resources) -> int:
        """How many tasks share the tiny side's witnesses, of which every source sends some."""
        return min(self.count, 1 + self.count * self.__sizeof__() // resources.target_bytes)

    def role_and_place(self, slot: int) -> tuple[Role, int]:
        return Role(slot // self.count), slot % self.count

    def deal(
        self, spec: JoinSpec, side: Side, hashes: Array, nulls: Array | None, turn: int, step: int
    ) -> RowAssignment:
        """Spread rows take the lane ``turn``, and each next one ``step`` lanes further.

        A rerun must deal as the first run did, so ``step`` is 0 if the rows' order may change.
        """
        slots, none = partition_ids(hashes, self.count), np.empty(0, np.int64)
        copied = witnessed = none
        loose = None if spec.nulls_equal else nulls
        if len(self.hot):
            rows, keys = self.hot.find(hashes)
            if loose is not None:
                rows, keys = rows[~loose[rows]], keys[~loose[rows]]
            probes = (self.hot.heavier[keys] == int(side)) & (not spec.is_semi_or_anti)
            salts = (turn + step * np.arange(len(rows))) % self.hot.salts[keys]
            if spec.unique[side]:  # Its repeats must meet.
                salts[:] = 0
            roles = np.where(probes, Role.PROBING, Role.SETTLING)
            slots[rows] = (slots[rows] + salts) % self.count + roles * self.count
            copied, witnessed = (
                (none, rows) if spec.is_semi_or_anti else (rows[~probes], rows[probes])
            )
        if loose is not None:
            slots[loose] = (turn + step * np.arange(np.count_nonzero(loose))) % self.count
        return RowAssignment(slots, copied, witnessed)

    def to_every_salt(self, hashes: Array) -> tuple[Array, Array]:
        """For hot rows: each one's number once per lane of its key, and that lane's place."""
        salts = self.hot.salts[self.hot.find(hashes)[1]]
        rows = np.repeat(np.arange(len(hashes)), salts)
        nth = np.arange(len(rows)) - np.repeat(np.cumsum(salts) - salts, salts)
        return rows, (partition_ids(hashes, self.count)[rows] + nth) % self.count
