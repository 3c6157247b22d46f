"""Cut two sorted inputs into key ranges, each small enough for one merge task."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from djoin.kernels.columns.values import NULL, Key
from djoin.plan.spec import LEFT, RIGHT, SIDES, JoinSpec
from djoin.plan.statistics import KeyRange


@dataclass(frozen=True)
class MergePartitions:
    """Window ``i`` holds the keys from ``cuts[i - 1]`` up to, but not including, ``cuts[i]``."""

    cuts: Sequence[Key]
    key_ranges: tuple[Sequence[KeyRange], Sequence[KeyRange]]  # Those that must be read.
    skipped_ranges: int
    skipped_files: int

    def __len__(self) -> int:
        return len(self.cuts) + 1

    def reach(self, key_range: KeyRange) -> range:
        """The windows that a span's bounds overlap."""
        return range(
            bisect_right(self.cuts, key_range.low), bisect_right(self.cuts, key_range.high) + 1
        )

    def largest_bytes(self) -> int:
        sizes = [0] * len(self)
        for key_range in (*self.key_ranges[LEFT], *self.key_ranges[RIGHT]):
            reach = self.reach(key_range)
            for window in reach:
                sizes[window] += (key_range.nbytes or 0) // len(reach)
        return max(sizes)


def first_overlap(key_ranges: Sequence[KeyRange]) -> tuple[KeyRange, KeyRange] | None:
    """The first two neighbours whose bounds show that the input isn't sorted."""
    return next(((a, b) for a, b in pairwise(key_ranges) if a.high[: len(b.low)] > b.low), None)


def cut_windows(
    spec: JoinSpec, key_ranges: Sequence[Sequence[KeyRange]], target_bytes: int
) -> MergePartitions:
    """``key_ranges`` holds each side's, in order."""
    nulls_may_meet = spec.nulls_equal and any(s.stray_nulls for side in key_ranges for s in side)
    left, right = (
        _overlapping(key_ranges[side], key_ranges[side.other])
        if spec.may_prune(side) and not nulls_may_meet
        else key_ranges[side]
        for side in SIDES
    )
    skipped_files = sum(
        len({s.file for s in before} - {s.file for s in after} - {None})
        for before, after in zip(key_ranges, (left, right), strict=True)
    )
    skipped_ranges = sum(map(len, key_ranges)) - len(left) - len(right)
    return MergePartitions(
        _cuts(left, right, target_bytes), (left, right), skipped_ranges, skipped_files
    )


def _overlapping(key_ranges: Sequence[KeyRange], others: Sequence[KeyRange]) -> list[KeyRange]:
    highs = [other.high for other in others]

    def overlaps(key_range: KeyRange) -> bool:
        nearest = bisect_left(highs, key_range.low)
        return nearest < len(others) and others[nearest].low <= key_range.high

    return list(filter(overlaps, key_ranges))


def _cuts(left: Sequence[KeyRange], right: Sequence[KeyRange], target_bytes: int) -> list[Key]:
    """Cut where the larger side's partitions start, and wherever the other side piles up."""

    def size(key_range: KeyRange) -> int:
        return target_bytes if key_range.nbytes is None else key_range.nbytes

    larger, smaller = sorted((left, right), key=lambda side: -sum(map(size, side)))
    starts = [(s.low, 0, not s.continues and i > 0) for i, s in enumerate(larger)]
    starts += [(s.low, size(s), False) for s in smaller]
    cuts: list[Key] = []
    piled = 0
    for low, nbytes, opens in sorted(starts, key=lambda start: (start[0], not start[2])):
        usable = low and low[0] is not NULL and (not cuts or cuts[-1] < low)
        if usable and (opens or (nbytes and piled >= target_bytes)):
            cuts.append(low)
            piled = 0
        piled += nbytes
    return cuts
