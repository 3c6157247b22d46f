"""Cut two sorted inputs into key ranges, each small enough for one merge task."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from djoin.kernels.columns.values import NULL, Key
from djoin.plan.spec import LEFT, RIGHT, SIDES, JoinSpec
from djoin.plan.statistics import Span


@dataclass(frozen=True)
class Windows:
    """Window ``i`` holds the keys from ``cuts[i - 1]`` up to, but not including, ``cuts[i]``."""

    cuts: Sequence[Key]
    spans: tuple[Sequence[Span], Sequence[Span]]  # Those that must be read.
    skipped_spans: int
    skipped_files: int

    def __len__(self) -> int:
        return len(self.cuts) + 1

    def reach(self, span: Span) -> range:
        """The windows that a span's bounds overlap."""
        return range(bisect_right(self.cuts, span.low), bisect_right(self.cuts, span.high) + 1)

    def largest_bytes(self) -> int:
        sizes = [0] * len(self)
        for span in (*self.spans[LEFT], *self.spans[RIGHT]):
            reach = self.reach(span)
            for window in reach:
                sizes[window] += (span.nbytes or 0) // len(reach)
        return max(sizes)


def first_overlap(spans: Sequence[Span]) -> tuple[Span, Span] | None:
    """The first two neighbours whose bounds show that the input isn't sorted."""
    return next(((a, b) for a, b in pairwise(spans) if a.high[: len(b.low)] > b.low), None)


def cut_windows(spec: JoinSpec, spans: Sequence[Sequence[Span]], piece_bytes: int) -> Windows:
    """``spans`` holds each side's, in order."""
    nulls_may_meet = spec.nulls_equal and any(s.stray_nulls for side in spans for s in side)
    left, right = (
        _overlapping(spans[side], spans[1 - side])
        if spec.may_prune(side) and not nulls_may_meet
        else spans[side]
        for side in SIDES
    )
    skipped_files = sum(
        len({s.file for s in before} - {s.file for s in after} - {None})
        for before, after in zip(spans, (left, right), strict=True)
    )
    skipped_spans = sum(map(len, spans)) - len(left) - len(right)
    return Windows(_cuts(left, right, piece_bytes), (left, right), skipped_spans, skipped_files)


def _overlapping(spans: Sequence[Span], others: Sequence[Span]) -> list[Span]:
    highs = [other.high for other in others]

    def overlaps(span: Span) -> bool:
        nearest = bisect_left(highs, span.low)
        return nearest < len(others) and others[nearest].low <= span.high

    return list(filter(overlaps, spans))


def _cuts(left: Sequence[Span], right: Sequence[Span], piece_bytes: int) -> list[Key]:
    """Cut where the larger side's partitions start, and wherever the other side piles up."""

    def size(span: Span) -> int:
        return piece_bytes if span.nbytes is None else span.nbytes

    larger, smaller = sorted((left, right), key=lambda side: -sum(map(size, side)))
    starts = [(s.low, 0, not s.continues and i > 0) for i, s in enumerate(larger)]
    starts += [(s.low, size(s), False) for s in smaller]
    cuts: list[Key] = []
    piled = 0
    for low, nbytes, opens in sorted(starts, key=lambda start: (start[0], not start[2])):
        usable = low and low[0] is not NULL and (not cuts or cuts[-1] < low)
        if usable and (opens or (nbytes and piled >= piece_bytes)):
            cuts.append(low)
            piled = 0
        piled += nbytes
    return cuts
