"""The as-of join: each left row's nearest right row in time, within its group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from djoin.frame.temporal.boundaries import Cuts
from djoin.frame.temporal.matcher import Matcher
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.timeline import Timeline, search
from djoin.kernels.temporal.times import Line, Times, gaps, need_ranks
from djoin.plan.spec import LEFT, RIGHT
from djoin.plan.temporal import AsOf


@dataclass(frozen=True)
class _Index:
    line: Line
    timeline: Timeline
    rows: Array  # By position, and then -1, so that position -1 is no row.
    values: Array


@dataclass(frozen=True)
class AsOfMatcher(Matcher):
    rule: AsOf

    time_columns = 1

    def right_keys(self, right: Batch) -> Batch:
        return self.joiner.keys_of(right)

    def index(self, right: Batch, by_rank: bool) -> _Index:
        times = self.scale.times(right.columns[0])
        line = Line([times], by_rank or need_ranks(times))
        timeline = Timeline(self.groups(right, times.rows), line.words(times), self.group_domains)
        order = timeline.order
        return _Index(line, timeline, np.append(times.numbers[order], -1), times.values[order])

    def match(self, index: _Index, batches: Sequence[Batch], times: Times) -> Matches:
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
            limit = self.scale.length_of(rule.tolerance, times)
            found[rows[gaps(np.maximum(*pair), np.minimum(*pair)) > limit]] = -1
        return Matches(times.spread(index.rows[found], -1), None, None, len(batches[RIGHT]))

    def reach(self, right: Batch, cuts: Cuts) -> tuple[Array, Array]:
        """A row lies in its own range. A group's rows next to a cut also go across it."""
        times = self.scale.times(right.columns[0])
        hashes, _ = self.group_hashes(right, times.rows)
        rows, places = [times.numbers], [cuts.place(hashes, times.values)]
        for own, span in cuts.cut_groups(hashes, cuts.spans(hashes)[0]):
            numbers, at = times.numbers[own], np.array(span)
            index = self.index(self.joiner.keys_of(right).take(numbers), False)
            for start, stop in zip(index.timeline.edges, index.timeline.edges[1:], strict=False):
                passed = start + np.searchsorted(index.values[start:stop], cuts.times[at])
                if self.rule.looks_back:
                    rows.append(numbers[index.rows[passed[passed > start] - 1]])
                    places.append(at[passed > start] + 1)
                if self.rule.looks_ahead:
                    rows.append(numbers[index.rows[passed[passed < stop]]])
                    places.append(at[passed < stop])
        return np.concatenate(rows), np.concatenate(places)

    def edge_rows(self, last: bool, *batches: Batch) -> Batch:
        """Each group's last row, or its first."""
        batch = Batch.concat(batches)
        with self.comparing():
            index = self.index(batch, False)
        edges = index.timeline.edges
        return batch.take(index.rows[edges[1:] - 1 if last else edges[:-1]])
