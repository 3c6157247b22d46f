"""The rule of the overlap join: two rows of a group match if their intervals share a point.

A shuffle copies both sides' intervals to every partition that they reach. A pair is made where the
later of the two starts, which is the one partition where they aren't both copies from an earlier.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from djoin.frame.temporal.between import IntervalMatcher
from djoin.frame.temporal.candidates import CandidatePairs
from djoin.kernels.columns.batch import Batch
from djoin.kernels.temporal.intervals import IntervalIndex
from djoin.kernels.temporal.times import TimeColumn, TimeEncoder
from djoin.plan.spec import LEFT


@dataclass(frozen=True)
class OverlapMatcher(IntervalMatcher):
    """The matcher of an overlap join, whose rule closes both ends or only the left.

    On the real line, intervals that lack either end overlap if each starts before the other ends.
    So those three rules are one.
    """

    @property
    def marks_copies(self) -> bool:
        return True

    def left_keys(self, left: Batch) -> Batch:
        return self.groups(left)

    def left_times(self, left: Batch) -> Sequence[TimeColumn]:
        return [self.scale.times(column) for column in left.columns[:2]]

    def shown_keys(self, left: Batch) -> Batch:
        return self.keys_of(left)

    def match(
        self,
        index: tuple[TimeEncoder, IntervalIndex],
        batches: Sequence[Batch],
        times: Sequence[TimeColumn],
    ) -> CandidatePairs:
        (line, intervals), left = index, batches[LEFT]
        bounds = self.checked(LEFT, left, *times)
        rows, starts, ends = self.spans(bounds, line)
        stops, counts = intervals.count(self.groups(left, rows), starts, ends)
        repeats = intervals.has_repeats or bool(bounds.wraps.any())
        return CandidatePairs(
            intervals, rows, starts, stops, counts, list(map(len, batches)), repeats
        )
