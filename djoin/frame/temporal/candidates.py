"""The intervals that each left row meets, counted but not yet listed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from djoin.kernels.compiled import Array
from djoin.kernels.matches import ListedMatches, Matches
from djoin.kernels.temporal.intervals import IntervalIndex
from djoin.plan.spec import LEFT, RIGHT


@dataclass(frozen=True)
class CandidatePairs:
    """The result of ``IntervalIndex.count`` for some searches.

    ``rows`` has each search's left row, ascending, or is None for one search each. ``lengths`` has
    both sides' numbers of rows. A pair ``may_repeat`` if an interval was cut at midnight.
    """

    intervals: IntervalIndex
    rows: Array | None
    points: Array
    stops: Array
    counts: Array
    lengths: Sequence[int]
    may_repeat: bool = False

    def by_row(self, counts: Array) -> Array:
        """Return a count for each left row, from one for each search. No pair may repeat."""
        if self.rows is None:
            return counts
        found = np.zeros(self.lengths[LEFT], np.int64)
        found[self.rows] = counts
        return found

    def listed(self, pairs: bool) -> Matches:
        """Return all pairs, or without ``pairs`` one for each left row that has any."""
        counts = self.counts if pairs else np.minimum(self.counts, 1)
        partners = self.intervals.collect(self.points, self.stops, counts)
        return ListedMatches.of(self.by_row(counts), partners, self.lengths[RIGHT])

    def blocks(self, size: int) -> Iterator[tuple[Array, Array]]:
        """Give the left and right rows of the pairs in order, that many at a time."""
        rows = np.arange(len(self.counts)) if self.rows is None else self.rows
        cuts = np.searchsorted(np.cumsum(self.counts), np.arange(size, self.counts.sum(), size))
        for start, stop in pairwise([0, *np.unique(np.searchsorted(rows, rows[cuts])), len(rows)]):
            own = slice(start, stop)
            left = np.repeat(rows[own], self.counts[own])
            right = self.intervals.collect(self.points[own], self.stops[own], self.counts[own])
            if self.may_repeat:
                left, right = np.divmod(
                    np.unique(left * self.lengths[RIGHT] + right), self.lengths[RIGHT]
                )
            for first in range(0, len(left), size):  # One left row may have more.
                yield left[first : first + size], right[first : first + size]
