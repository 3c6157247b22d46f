"""Which partitions a shuffle samples before it splits any, and what it may do with the sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from djoin.plan.spec import SIDES, JoinSpec, Side
from djoin.plan.strategies import Shuffle


@dataclass(frozen=True)
class SamplePlan:
    """The part of a shuffle's sampling that is settled before the join runs.

    Some partitions are enough to find hot keys. A side can be broadcast, or give a filter for the
    other side, only if all of its partitions are sampled.
    """

    spec: JoinSpec
    strategy: Shuffle
    npartitions: Sequence[int]  # Of each input.
    may_filter: bool = True  # False where the join task must see every row.

    @property
    def is_needed(self) -> bool:
        """Whether a sample could change anything."""
        return self.strategy.spreads or any(map(self.filters_other, SIDES))

    def partitions(self, side: Side) -> Sequence[int]:
        """Return the numbers of the side's partitions to sample."""
        count = self.npartitions[side]
        if self.strategy.samples_all[side]:
            return range(count)
        # Evenly spaced, so that a key which fills a run of partitions is seen.
        wanted = min(count, max(8, math.ceil(2 * math.sqrt(count))))
        return [(2 * i + 1) * count // (2 * wanted) for i in range(wanted)]

    def may_broadcast(self, side: Side) -> bool:
        """Whether the side will be broadcast if it turns out to be tiny."""
        return self.strategy.may_broadcast[side] and self._samples_all(side)

    def filters_other(self, side: Side) -> bool:
        """Whether the side's keys may be used to drop rows of the other side before they move."""
        possible = self.may_filter and all(self.strategy.moves) and self.spec.may_prune(side.other)
        return possible and self._samples_all(side)

    def _samples_all(self, side: Side) -> bool:
        everything = self.strategy.samples_all[side]
        return everything or len(self.partitions(side)) == self.npartitions[side]
