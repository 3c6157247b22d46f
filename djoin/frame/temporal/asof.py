"""The rule of the as-of join: a left row matches the right row of its group nearest in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

import numpy as np

from djoin.frame.temporal.boundaries import Boundaries
from djoin.frame.temporal.matcher import Matcher
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.exact.numbers import Floats, beyond
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.timeline import Timeline, search
from djoin.kernels.temporal.times import TimeColumn, TimeEncoder, gaps, need_ranks
from djoin.plan.spec import LEFT, RIGHT, AsOf, Side


@dataclass(frozen=True)
class _Index:
    """The right rows in order of group and time, with their row numbers and times."""

    line: TimeEncoder
    timeline: Timeline
    rows: Array  # It ends with a -1, so that position -1 gives no row.
    values: Array


@dataclass(frozen=True)
class AsOfMatcher(Matcher):
    """The matcher of an as-of join. It takes one or two binary searches per left row."""

    rule: AsOf

    time_columns, shares_hot_times = 1, True

    def right_keys(self, right: Batch) -> Batch:
        return self.left_keys(right)

    def index(self, right: Batch, by_rank: bool) -> _Index:
        times = self.scale.times(right.columns[0])
        line = TimeEncoder([times], by_rank or need_ranks(times))
        groups = self.groups(right, times.rows)
        timeline = Timeline(groups, line.words(times), self.group_domains, self.spec.nulls_equal)
        order = timeline.order
        return _Index(line, timeline, np.append(times.numbers[order], -1), times.values[order])

    def match(
        self, index: _Index, batches: Sequence[Batch], columns: Sequence[TimeColumn]
    ) -> Matches:
        (times,) = columns
        rule, words = self.rule, index.line.words(times)
        starts, sizes = index.timeline.ranges(self.groups(batches[LEFT], times.rows))
        if rule.looks_back:
            passed = search(index.timeline.words, starts, sizes, words, rule.exact)
            found = before = np.where(passed > 0, starts + passed - 1, -1)
        if rule.looks_ahead:
            passed = search(index.timeline.words, starts, sizes, words, not rule.exact)
            found = after = np.where(passed < sizes, starts + passed, -1)
        if rule.direction == "nearest":  # A tie goes backward.
            found = np.where(before < 0, after, before)
            both = np.flatnonzero((before >= 0) & (after >= 0))
            ours = times.values[both]
            ahead = gaps(index.values[after[both]], ours) < gaps(ours, index.values[before[both]])
            found[both[ahead]] = after[both[ahead]]
        if rule.tolerance is not None:
            rows = np.flatnonzero(found >= 0)
            pair = times.values[rows], index.values[found[rows]]
            found[rows[self._too_far(*pair, times)]] = -1
        return Matches(times.spread(index.rows[found], -1), None, None, len(batches[RIGHT]))

    def _too_far(self, ours: Array, theirs: Array, times: TimeColumn) -> Array:
        """Return a mask of the pairs of times that are further apart than the tolerance."""
        tolerance = self.rule.tolerance
        if isinstance(tolerance, Decimal) and ours.dtype == theirs.dtype == np.float64:
            return np.asarray(beyond(Floats(ours), Floats(theirs), tolerance) & (ours != theirs))
        limit = self.scale.length_of(tolerance, times)
        return np.asarray(gaps(np.maximum(ours, theirs), np.minimum(ours, theirs)) > limit)

    def destinations(self, right: Batch, boundaries: Boundaries, side: Side) -> tuple[Array, Array]:
        """Send each row to its own partition, and a group's rows next to a boundary across it."""
        times = self.scale.times(right.columns[0])
        hashes, _ = self.group_hashes(right, times.rows)
        rows, ids = [times.numbers], [boundaries.partition_ids(hashes, times.values)]
        needed = np.ones(len(right), bool)
        for own, cuts in boundaries.cut_groups(hashes, boundaries.group_partitions(hashes)[0]):
            numbers, at = times.numbers[own], np.array(cuts)
            edges = boundaries.times[at]
            hot = np.flatnonzero(edges[1:] == edges[:-1])
            index = self.index(self.keys_of(right).take(numbers), by_rank=False)
            for start, stop in pairwise(index.timeline.edges):
                values, ordered = index.values[start:stop], numbers[index.rows[start:stop]]
                before, through = (
                    np.searchsorted(values, edges, side) for side in ("left", "right")
                )
                wanted = [(before - 1, at + 1)] if self.rule.looks_back else []
                if self.rule.looks_ahead:
                    wanted.append((before, at))
                # Between equal boundaries lie left rows of that very time.
                wanted += [(through[hot] - 1, at[hot] + 1), (through[hot], at[hot] + 1)]
                for positions, partitions in wanted:
                    exists = (positions >= 0) & (positions < len(ordered))
                    rows.append(ordered[positions[exists]])
                    ids.append(partitions[exists])
                for i in hot:  # Of the rows of one time, only the first and the last can match.
                    needed[ordered[before[i] : through[i]][1:-1]] = False
        all_rows = np.concatenate(rows)
        return all_rows[needed[all_rows]], np.concatenate(ids)[needed[all_rows]]

    def first_rows(self, *batches: Batch) -> Batch:
        """Return each group's earliest row."""
        return self._edge_rows(batches, last=False)

    def last_rows(self, *batches: Batch) -> Batch:
        """Return each group's latest row."""
        return self._edge_rows(batches, last=True)

    def _edge_rows(self, batches: Sequence[Batch], last: bool) -> Batch:
        batch = Batch.concat(batches)
        with self.comparing():
            index = self.index(batch, by_rank=False)
        edges = index.timeline.edges
        return batch.take(index.rows[edges[1:] - 1 if last else edges[:-1]])
