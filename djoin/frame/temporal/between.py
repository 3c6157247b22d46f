"""The rule of the interval join: a left row matches its group's intervals that hold its time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from djoin.errors import InputError
from djoin.frame.exec.joiner import exploding_row_bytes
from djoin.frame.temporal.boundaries import Boundaries
from djoin.frame.temporal.candidates import CandidatePairs
from djoin.frame.temporal.matcher import Matcher
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import format_key
from djoin.kernels.compiled import Array, read_only
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.encoding import KeyEncoder
from djoin.kernels.temporal.intervals import IntervalIndex
from djoin.kernels.temporal.times import HIGHEST, LOWEST, TimeColumn, TimeEncoder, need_ranks
from djoin.plan.spec import LEFT, RIGHT, Interval, Side
from djoin.runtime.limits import explosion


class Bounds(NamedTuple):
    """Some intervals, with masks of those that wrap midnight and those that end as they start."""

    start: TimeColumn
    end: TimeColumn
    wraps: Array
    is_point: Array


@dataclass(frozen=True)
class IntervalMatcher(Matcher):
    """The matcher of an interval join. It counts the pairs before it finds them."""

    rule: Interval

    time_columns = 2  # On the left, the same one twice.

    @property
    def marks_copies(self) -> bool:
        return self.spec.unique[LEFT]

    def right_keys(self, right: Batch) -> Batch:
        return self.groups(right)

    def bounds(self, side: Side, batch: Batch) -> Bounds:
        """Return a side's intervals. Raise if one ends before it starts."""
        start, end = (self.scale.times(column) for column in batch.columns[:2])
        return self.checked(side, batch, start, end)

    def checked(self, side: Side, batch: Batch, start: TimeColumn, end: TimeColumn) -> Bounds:
        line = TimeEncoder([start, end], need_ranks(start, end))
        first, last = start.spread(line.words(start), LOWEST), end.spread(line.words(end), HIGHEST)
        if (wraps := first > last).any() and not start.of_day:
            low, high = (format_key((x,)) for x in batch.key(int(np.argmax(wraps)), 2))
            raise InputError(
                f"An interval of the {side} side starts at {low}, after its end at {high}. "
                "Swap or drop such rows. Only times of day wrap midnight."
            )
        is_point = first == last
        for times in (start, end):  # A null is no bound, whatever word stands for it.
            is_point &= times.spread(np.ones(len(times.values), bool), False)
        return Bounds(start, end, wraps, is_point)

    def spans(self, bounds: Bounds, line: TimeEncoder) -> tuple[Array | None, Array, Array]:
        """Return the rows of the intervals that aren't empty, and their first and last words.

        An interval that wraps midnight becomes two: from its start on, and up to its end. None
        stands for all rows, once each.
        """
        start, end, wraps, is_point = bounds
        # Words are integers, so an open end is the closed one next to it.
        skip_start = self.rule.closed in ("right", "neither")
        skip_end = self.rule.closed in ("left", "neither")
        first, last = line.words(start), line.words(end)
        starts = start.spread(first + 1 if skip_start else first, LOWEST)
        ends = end.spread(last - 1 if skip_end else last, HIGHEST)
        is_plain = ~(wraps | is_point) if skip_start or skip_end else ~wraps
        if skip_start:
            is_plain &= start.spread(first != HIGHEST, True)
        if skip_end:
            is_plain &= end.spread(last != LOWEST, True)
        if is_plain.all():
            return None, read_only(starts), read_only(ends)
        plain, evening = np.flatnonzero(is_plain), np.flatnonzero(wraps)
        morning = evening[end.spread(end.values != 0, True)[evening]] if skip_end else evening
        rows = np.concatenate([plain, evening, morning])
        starts = np.concatenate([starts[plain], starts[evening], np.full(len(morning), LOWEST)])
        ends = np.concatenate([ends[plain], np.full(len(evening), HIGHEST), ends[morning]])
        order = np.argsort(rows, kind="stable")
        return rows[order], read_only(starts[order]), read_only(ends[order])

    def index(self, right: Batch, by_rank: bool) -> tuple[TimeEncoder, IntervalIndex]:
        bounds = self.bounds(RIGHT, right)
        line = TimeEncoder(bounds[:2], by_rank or need_ranks(*bounds[:2]))
        rows, starts, ends = self.spans(bounds, line)
        kept = np.flatnonzero(starts <= ends)  # No integer lies between two open neighbours.
        rows = kept if rows is None else rows[kept]
        groups = self.groups(right, rows)
        return line, IntervalIndex(groups, starts[kept], ends[kept], rows, self.group_domains)

    def match(
        self,
        index: tuple[TimeEncoder, IntervalIndex],
        batches: Sequence[Batch],
        times: Sequence[TimeColumn],
    ) -> CandidatePairs:
        (line, intervals), rows = index, times[0].rows
        points = line.words(times[0])
        stops, counts = intervals.count(self.groups(batches[LEFT], rows), points, points)
        return CandidatePairs(intervals, rows, points, stops, counts, list(map(len, batches)))

    def guard(self, batches: Sequence[Batch], counts: Array) -> None:
        """Raise, naming the heaviest group, if these pairs per left row are too many to make."""
        total = int(counts.sum())
        row_bytes = exploding_row_bytes(batches, total, self.resources)
        if row_bytes is None:
            return
        encoder, groups = KeyEncoder(self.group_domains), self.groups(batches[LEFT])
        table = HashTable(encoder.learn(self.groups(batches[RIGHT]))[0])
        found = table.probe(encoder.encode(groups))
        pairs = np.bincount(found.start + 1, counts)[found.start + 1]
        row = int(np.argmax(pairs))
        ours = int(np.count_nonzero(found.start == found.start[row]))
        rows = ours, 1 if found.count is None else int(found.count[row])
        key = groups.key(row, len(groups.columns))
        raise explosion(total, row_bytes, self.resources, key, rows)

    def destinations(self, batch: Batch, boundaries: Boundaries, side: Side) -> tuple[Array, Array]:
        """Send an interval to every partition that it overlaps."""
        start, end, wraps, _ = self.bounds(side, batch)
        hashes, _ = self.group_hashes(batch, None)
        firsts, lasts = boundaries.group_partitions(hashes)
        for ids, times in ((firsts, start), (lasts, end)):
            plain = ~wraps[times.numbers]
            rows = times.numbers[plain]
            ids[rows] = boundaries.partition_ids(hashes[rows], times.values[plain])
        sizes = lasts - firsts + 1
        rows = np.repeat(np.arange(len(batch)), sizes)
        return rows, np.arange(len(rows)) + np.repeat(firsts - np.cumsum(sizes) + sizes, sizes)
