"""The output partitions of a merge join: stretches of keys, each small enough for one task."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from djoin.kernels.columns.values import NULL, Key, holds_null
from djoin.plan.spec import LEFT, RIGHT, SIDES, JoinSpec, PerSide, Side, per_side
from djoin.plan.statistics import KeyRange


@dataclass(frozen=True)
class HotPartition:
    """One more output partition, for some key ranges of ``side`` that hold only one hot ``key``.

    The other side's rows of that key are copied to it. Each range leaves one row in the key's own
    partition, which so knows that the key matched.
    """

    key: Key
    side: Side
    numbers: frozenset[int]  # Of those key ranges.

    def needs(self, side: Side, key_range: KeyRange) -> bool:
        """Whether the partition may need rows of a side's key range."""
        if side == self.side:
            return key_range.number in self.numbers
        return not holds_null(self.key) and key_range.low <= self.key <= key_range.high


@dataclass(frozen=True)
class MergePartitions:
    """Where a merge join cuts its two sorted inputs, and which parts of them it reads.

    Partition ``i`` has the keys from ``boundaries[i - 1]`` to just below ``boundaries[i]``.
    """

    boundaries: Sequence[Key]
    key_ranges: PerSide[Sequence[KeyRange]]  # The input partitions or row groups to read.
    skipped_ranges: int
    skipped_files: int
    hot: Sequence[HotPartition] = ()  # They are numbered after the others.

    def __len__(self) -> int:
        return len(self.boundaries) + 1

    def overlapping(self, key_range: KeyRange) -> range:
        """Return the output partitions that may need rows of a key range."""
        first = bisect_right(self.boundaries, key_range.low)
        return range(first, bisect_right(self.boundaries, key_range.high) + 1)

    def boundaries_within(self, partitions: range) -> Sequence[Key]:
        """Return the boundaries between these neighbouring partitions."""
        return self.boundaries[partitions.start : partitions.stop - 1]

    def in_key_order(self) -> list[int]:
        """Return the numbers of all output partitions, the hot ones too, in order of their keys."""

        def position(hot: HotPartition) -> float:
            return len(self) if hot.key[0] is NULL else bisect_right(self.boundaries, hot.key) - 0.5

        positions = [*range(len(self)), *map(position, self.hot)]
        return sorted(range(len(positions)), key=positions.__getitem__)

    def largest_bytes(self) -> int:
        """Estimate the input of the largest partition."""
        sizes = [0] * len(self)
        for key_range in (*self.key_ranges[LEFT], *self.key_ranges[RIGHT]):
            partitions = self.overlapping(key_range)
            for partition in partitions:
                sizes[partition] += (key_range.nbytes or 0) // len(partitions)
        return max(sizes)


def first_overlap(key_ranges: Sequence[KeyRange]) -> tuple[KeyRange, KeyRange] | None:
    """Return the first two neighbours whose bounds show that the input isn't sorted."""
    return next(((a, b) for a, b in pairwise(key_ranges) if a.high[: len(b.low)] > b.low), None)


def plan_merge_partitions(
    spec: JoinSpec, key_ranges: Sequence[Sequence[KeyRange]], target_bytes: int
) -> MergePartitions:
    """Prune the key ranges that can't match, and cut the rest. Each side's come in order."""
    nulls_may_meet = spec.nulls_equal and any(r.stray_nulls for side in key_ranges for r in side)
    kept = per_side(
        lambda side: (
            _overlapping(key_ranges[side], key_ranges[side.other])
            if spec.may_prune(side) and not nulls_may_meet
            else key_ranges[side]
        )
    )
    skipped_files = sum(
        len({r.file for r in key_ranges[side]} - {r.file for r in kept[side]} - {None})
        for side in SIDES
    )
    skipped_ranges = sum(map(len, key_ranges)) - sum(map(len, kept))
    return MergePartitions(_boundaries(kept, target_bytes), kept, skipped_ranges, skipped_files)


def with_hot_partitions(
    spec: JoinSpec, partitions: MergePartitions, most_bytes: int, target_bytes: int
) -> MergePartitions:
    """Spread each key whose own key ranges take more than ``most_bytes`` over more partitions."""
    hot: dict[Key, list[HotPartition]] = {}
    for side in (side for side in SIDES if not spec.unique[side]):  # Its repeats must meet.
        alone = (found for found in partitions.key_ranges[side] if found.low == found.high)
        for key, run in groupby(alone, lambda found: found.low):
            ranges = list(run)
            nbytes = sum(found.nbytes or 0 for found in ranges)
            if nbytes > most_bytes and not (spec.nulls_equal and holds_null(key)):
                step = max(1, len(ranges) * target_bytes // nbytes)
                runs = (ranges[i : i + step] for i in range(0, len(ranges), step))
                hot.setdefault(
                    key, [HotPartition(key, side, frozenset(r.number for r in x)) for x in runs]
                )
    # Each hot key starts a partition, so that its hot ones can go just before that.
    boundaries = sorted({*partitions.boundaries, *(key for key in hot if key[0] is not NULL)})
    return replace(
        partitions, boundaries=boundaries, hot=[x for found in hot.values() for x in found]
    )


def _overlapping(key_ranges: Sequence[KeyRange], others: Sequence[KeyRange]) -> list[KeyRange]:
    highs = [other.high for other in others]

    def overlaps(key_range: KeyRange) -> bool:
        nearest = bisect_left(highs, key_range.low)
        return nearest < len(others) and others[nearest].low <= key_range.high

    return list(filter(overlaps, key_ranges))


def _boundaries(sides: Sequence[Sequence[KeyRange]], target_bytes: int) -> list[Key]:
    """Cut where the larger side's partitions start, and wherever the other side piles up."""

    def size(key_range: KeyRange) -> int:
        return target_bytes if key_range.nbytes is None else key_range.nbytes

    larger, smaller = sorted(sides, key=lambda side: -sum(map(size, side)))
    starts = [(r.low, 0, not r.continues and i > 0) for i, r in enumerate(larger)]
    starts += [(r.low, size(r), False) for r in smaller]
    boundaries: list[Key] = []
    piled = 0
    for low, nbytes, opens in sorted(starts, key=lambda start: (start[0], not start[2])):
        usable = low and low[0] is not NULL and (not boundaries or boundaries[-1] < low)
        if usable and (opens or (nbytes and piled >= target_bytes)):
            boundaries.append(low)
            piled = 0
        piled += nbytes
    return boundaries
