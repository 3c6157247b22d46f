"""The rule of the window join, and its index of the right rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from djoin.frame.temporal.boundaries import Boundaries
from djoin.frame.temporal.matcher import Matcher
from djoin.frame.window.edges import Edge, edges_of, need_exact_edges
from djoin.frame.window.totals import Reducer, WindowState
from djoin.kernels.columns.arrays import Column
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection, gather, gather_numbers
from djoin.kernels.compiled import Array, read_only
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.range_totals import RangeValues
from djoin.kernels.temporal.segments import sort_segments
from djoin.kernels.temporal.timeline import Timeline, search
from djoin.kernels.temporal.times import TimeColumn, TimeEncoder
from djoin.plan.spec import LEFT, RIGHT, Window

_NO_NULLS = RangeValues(pa.array([], pa.int64()))
RowRanges = tuple[Array, Array]  # Starts and stops among the right rows, once those are sorted.


@dataclass(frozen=True)
class WindowIndex:
    """The right rows in order of group and time: their numbers, and each state's column."""

    line: TimeEncoder
    is_ranked: bool
    timeline: Timeline
    rows: Array
    columns: dict[WindowState, Column]
    reducers: dict[WindowState, Reducer]


@dataclass(frozen=True)
class WindowMatches(Matches):
    """The right rows in each window of each left row. A row is matched if any window has one.

    ``windows`` are in the order of the right rows, which keeps those in the cache. ``places`` has
    each left row's position there.
    """

    index: WindowIndex
    windows: Sequence[RowRanges]
    places: Array


@dataclass(frozen=True)
class WindowMatcher(Matcher):
    """The matcher of a window join. It takes a binary search for each left row and edge.

    If it ``reads_summaries``, a right batch has its keys and then a column for each of ``states``.
    """

    rule: Window
    states: Sequence[WindowState] = ()
    reads_summaries: bool = False

    time_columns, shares_hot_times = 1, True

    @cached_property
    def edges(self) -> list[Edge]:
        return list(dict.fromkeys(edge for pair in edges_of(self.rule) for edge in pair))

    @property
    def of_summaries(self) -> "WindowMatcher":
        return replace(self, reads_summaries=True)

    def right_keys(self, right: Batch) -> Batch:
        return self.keys_of(right)

    def index(self, right: Batch, by_rank: bool) -> WindowIndex:
        times = self.scale.times(right.columns[0])
        by_rank = by_rank or need_exact_edges(times)
        line = TimeEncoder([times], by_rank)
        timeline = Timeline(self.groups(right, times.rows), line.words(times), self.group_domains)
        rows = timeline.order if times.rows is None else times.rows[timeline.order]
        places = {
            state: len(self.domains) + i if self.reads_summaries else state.position
            for i, state in enumerate(self.states)
        }
        order = RowSelection.present(rows)
        # The times have no null here, so to count them their values aren't needed.
        needed = {i for state, i in places.items() if i or state.name != "count"}
        ordered = {i: RangeValues(gather(right.columns[i], order)) for i in needed}
        values = {state: ordered.get(i, _NO_NULLS) for state, i in places.items()}
        reducers = {x: x.reducer(values[x], self.reads_summaries) for x in self.states}
        columns = {state: own.column for state, own in values.items()}
        return WindowIndex(line, by_rank, timeline, rows, columns, reducers)

    def match(
        self, index: WindowIndex, batches: Sequence[Batch], columns: Sequence[TimeColumn]
    ) -> WindowMatches:
        (times,), timeline = columns, index.timeline
        starts, sizes = timeline.ranges(self.groups(batches[LEFT], times.rows))
        found, order = {}, np.arange(len(starts))
        for edge in self.edges:
            moved, is_after = edge.at(times, self.scale, index.is_ranked)
            words = read_only(gather_numbers(index.line.words(moved), order))
            passed = search(timeline.words, starts, sizes, words, is_after)
            found[edge] = np.maximum(starts, 0) + passed
            if len(found) == 1:  # From here on, neighbouring searches read neighbouring rows.
                sort_segments(found[edge], order, np.array([0, len(order)]))
                starts, sizes = (read_only(gather_numbers(x, order)) for x in (starts, sizes))
        # The rows whose time is null share a last position, at which every window is empty.
        places = np.full(times.length, len(order))
        places[times.numbers[order]] = np.arange(len(order))
        # A window of less than one tick may hold no time at all.
        windows = [
            (np.append(found[start], 0), np.append(np.maximum(found[start], found[end]), 0))
            for start, end in edges_of(self.rule)
        ]
        is_matched = np.logical_or.reduce([start < stop for start, stop in windows])[places]
        return WindowMatches(
            is_matched - 1, None, None, len(batches[RIGHT]), index, windows, places
        )

    def passing(self, right: Batch, boundaries: Boundaries) -> "PassingEdges":
        """Return the partitions in which the edges pass over each right row."""
        times = self.scale.times(right.columns[0])
        hashes, nulls = self.group_hashes(right, times.rows)
        rows, values = times.numbers, times.values
        if nulls is not None:
            hashes, rows, values = hashes[~nulls], rows[~nulls], values[~nulls]
        cuts = TimeColumn(boundaries.times, None, len(boundaries.times), times.of_day)
        moved = [edge.at(cuts, self.scale, need_exact_edges(times)) for edge in self.edges]
        firsts, cut, ids = boundaries.ids_when_moved(
            hashes, values, [(x.values, y) for x, y in moved]
        )
        firsts[cut] = ids[0]
        is_spread = (ids != ids[0]).any(axis=0)
        return PassingEdges(rows, firsts, rows[cut[is_spread]], ids[:, is_spread])

    def as_summary(self, right: Batch) -> Batch:
        """Return some right rows as a summary, in which each stands for itself."""
        states = (state.of_each_row(right.columns[state.position]) for state in self.states)
        return Batch([*self.keys_of(right).columns, *states], len(right))

    def summary(self, right: Batch, index: WindowIndex, ranges: RowRanges) -> tuple[Batch, Array]:
        """Return the summary of some ranges of indexed rows, and the range that each row is of.

        A range's first row has its counts, sums and extremes. Its first and its last value stay in
        rows with their own times, so that they can be set against those of other summaries.
        """
        count, found = len(ranges[0]), {x: index.reducers[x](*ranges) for x in self.states}
        ends = [state for state in self.states if state.name in ("first", "last")]
        places = np.concatenate([ranges[0], *(found[state] for state in ends)])
        kept = np.flatnonzero(places >= 0)
        blocks, numbers = np.divmod(kept, max(1, count))
        columns = list(self.keys_of(right).take(index.rows[places[kept]]).columns)
        for state in self.states:
            block = ends.index(state) + 1 if state in ends else 0
            own = state.of_ranges(found[state], index.columns[state])
            columns.append(gather(own, RowSelection(np.where(blocks == block, numbers, -1))))
        return Batch(columns, len(kept)), numbers


class PassingEdges(NamedTuple):
    """For the right ``rows`` that can match, the partitions in which edges pass over them.

    For all the left rows of an earlier partition that edge lies before the row, and for those of a
    later one after it. ``firsts`` has the first edge's partitions. For the ``spread`` rows, the
    other edges' differ, and ``ids`` has a line for each edge.
    """

    rows: Array
    firsts: Array
    spread: Array
    ids: Array

    def copies(self) -> tuple[Array, Array]:
        """Return a row once for each of its partitions but the first edge's, and that partition."""
        ids = self.ids
        is_new = np.array([(ids[:line] != ids[line]).all(axis=0) for line in range(len(ids))])
        is_new[0] = False
        return self.spread[is_new.nonzero()[1]], ids[is_new]
