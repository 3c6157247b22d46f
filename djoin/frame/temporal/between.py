"""The rule of the interval join: a left row matches its group's intervals that hold its time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from djoin.errors import InputError
from djoin.frame.exec.joiner import exploding_row_bytes
from djoin.frame.temporal.boundaries import Boundaries
from djoin.frame.temporal.matcher import Matcher
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import format_key
from djoin.kernels.compiled import Array
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.encoding import KeyEncoder
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.intervals import IntervalIndex
from djoin.kernels.temporal.times import HIGHEST, LOWEST, TimeColumn, TimeEncoder, need_ranks
from djoin.plan.spec import LEFT, RIGHT
from djoin.plan.temporal import Between
from djoin.runtime.limits import explosion


@dataclass(frozen=True)
class IntervalMatcher(Matcher):
    """The matcher of an interval join. It counts the pairs, and guards, before it finds them."""

    rule: Between

    time_columns = 2  # On the left, the same one twice.

    def right_keys(self, right: Batch) -> Batch:
        return self.groups(right)

    def _bounds(self, right: Batch) -> tuple[TimeColumn, TimeColumn, Array]:
        """Return the starts, the ends, and a mask of the intervals that wrap midnight."""
        start, end = (self.scale.times(column) for column in right.columns[:2])
        line = TimeEncoder([start, end], need_ranks(start, end))
        wraps = start.spread(line.words(start), LOWEST) > end.spread(line.words(end), HIGHEST)
        if wraps.any() and not start.of_day:
            first, last = right.key(int(np.argmax(wraps)), 2)
            raise InputError(
                f"An interval of the right side starts at {format_key((first,))}, after its end at "
                f"{format_key((last,))}. Swap or drop such rows. Only times of day wrap midnight."
            )
        return start, end, wraps

    def index(self, right: Batch, by_rank: bool) -> tuple[TimeEncoder, IntervalIndex]:
        start, end, wraps = self._bounds(right)
        line = TimeEncoder([start, end], by_rank or need_ranks(start, end))
        # Words are integers, so an open end is the closed one next to it.
        skip_start = self.rule.closed in ("right", "neither")
        skip_end = self.rule.closed in ("left", "neither")
        first, last = line.words(start), line.words(end)
        beyond = start.spread(skip_start & (first == HIGHEST), False)
        beyond |= end.spread(skip_end & (last == LOWEST), False)
        starts, ends = (
            start.spread(first + skip_start, LOWEST),
            end.spread(last - skip_end, HIGHEST),
        )
        plain, wrapped = np.flatnonzero((starts <= ends) & ~beyond), np.flatnonzero(wraps)
        # An interval that wraps midnight becomes two: from its start on, and up to its end.
        rows = np.concatenate([plain, wrapped, wrapped])
        starts = np.concatenate([starts[plain], starts[wrapped], np.full(len(wrapped), LOWEST)])
        ends = np.concatenate([ends[plain], np.full(len(wrapped), HIGHEST), ends[wrapped]])
        return line, IntervalIndex(self.groups(right, rows), starts, ends, rows, self.group_domains)

    def match(
        self, index: tuple[TimeEncoder, IntervalIndex], batches: Sequence[Batch], times: TimeColumn
    ) -> Matches:
        line, intervals = index
        points, right_rows = line.words(times), len(batches[RIGHT])
        stops, counts = intervals.count(self.groups(batches[LEFT], times.rows), points)
        if self.spec.is_semi_or_anti:
            return Matches(times.spread(np.where(counts > 0, 0, -1), -1), None, None, right_rows)
        self._guard(batches, times.spread(counts, 0))
        partners = intervals.collect(points, stops, counts)
        if counts.max(initial=0) <= 1:
            found = np.full(len(counts), -1)
            found[counts > 0] = partners
            return Matches(times.spread(found, -1), None, None, right_rows)
        firsts = np.where(counts > 0, np.cumsum(counts) - counts, -1)
        return Matches(times.spread(firsts, -1), times.spread(counts, 0), partners, right_rows)

    def _guard(self, batches: Sequence[Batch], counts: Array) -> None:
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

    def destinations(self, right: Batch, boundaries: Boundaries) -> tuple[Array, Array]:
        """Send an interval to every partition that it overlaps."""
        start, end, wraps = self._bounds(right)
        hashes, _ = self.group_hashes(right, None)
        firsts, lasts = boundaries.group_partitions(hashes)
        for ids, times in ((firsts, start), (lasts, end)):
            plain = ~wraps[times.numbers]
            rows = times.numbers[plain]
            ids[rows] = boundaries.partition_ids(hashes[rows], times.values[plain])
        sizes = lasts - firsts + 1
        rows = np.repeat(np.arange(len(right)), sizes)
        return rows, np.arange(len(rows)) + np.repeat(firsts - np.cumsum(sizes) + sizes, sizes)
