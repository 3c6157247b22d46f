"""The rule of the window join, and its index of the right rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from djoin.frame.temporal.boundaries import Boundaries
from djoin.frame.temporal.matcher import Matcher
from djoin.frame.window.edges import Edge, edges_of, need_exact_edges
from djoin.frame.window.totals import Reducer, WindowState
from djoin.kernels.aggregate.reductions import missing
from djoin.kernels.columns.arrays import Column
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.compiled import Array
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.timeline import Timeline, search
from djoin.kernels.temporal.times import TimeColumn, TimeEncoder
from djoin.plan.spec import LEFT, RIGHT, Side, Window

_NO_NULLS = pa.array([], pa.int64())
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
    """The right rows in each window of each left row. A row is matched if any window has one."""

    index: WindowIndex
    windows: Sequence[RowRanges]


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
        # To count a column that has no null, its values aren't needed.
        needed = {
            i
            for state, i in places.items()
            if self.reads_summaries
            or state.name != "count"
            or missing(right.columns[i]) is not None
        }
        order = RowSelection.present(rows)
        ordered = {i: gather(right.columns[i], order) for i in needed}
        columns = {state: ordered.get(i, _NO_NULLS) for state, i in places.items()}
        reducers = {x: x.reducer(columns[x], self.reads_summaries) for x in self.states}
        return WindowIndex(line, by_rank, timeline, rows, columns, reducers)

    def match(
        self, index: WindowIndex, batches: Sequence[Batch], columns: Sequence[TimeColumn]
    ) -> WindowMatches:
        (times,), timeline = columns, index.timeline
        starts, sizes = timeline.ranges(self.groups(batches[LEFT], times.rows))
        places = {}
        for edge in self.edges:
            moved, is_after = edge.at(times, self.scale, index.is_ranked)
            passed = search(timeline.words, starts, sizes, index.line.words(moved), is_after)
            places[edge] = times.spread(np.maximum(starts, 0) + passed, 0)
        # A window of less than one tick may hold no time at all.
        windows = [(places[a], np.maximum(places[a], places[b])) for a, b in edges_of(self.rule)]
        is_matched = np.logical_or.reduce([start < stop for start, stop in windows])
        return WindowMatches(is_matched - 1, None, None, len(batches[RIGHT]), index, windows)

    def destinations(self, right: Batch, boundaries: Boundaries, side: Side) -> tuple[Array, Array]:
        """Send a row to each partition in which an edge passes over it."""
        return distinct_partitions(*self.passing_partitions(right, boundaries))

    def passing_partitions(self, right: Batch, boundaries: Boundaries) -> tuple[Array, Array]:
        """Return the right rows that can match, and a line of partitions for each edge.

        Each is that of the left rows whose edge is near the row. For all the left rows of an
        earlier partition that edge lies before the row, and for those of a later one after it.
        """
        times = self.scale.times(right.columns[0])
        hashes, nulls = self.group_hashes(right, times.rows)
        cuts = TimeColumn(boundaries.times, None, len(boundaries.times), times.of_day)
        moved = [edge.at(cuts, self.scale, need_exact_edges(times)) for edge in self.edges]
        ids = boundaries.ids_when_moved(hashes, times.values, [(x.values, y) for x, y in moved])
        return (times.numbers, ids) if nulls is None else (times.numbers[~nulls], ids[:, ~nulls])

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


def distinct_partitions(rows: Array, ids: Array) -> tuple[Array, Array]:
    """Return a row once for each partition that ``ids`` has in its column, and that partition."""
    several = np.flatnonzero((ids != ids[0]).any(axis=0))
    if not len(several):
        return rows, ids[0]
    is_new = np.zeros(ids.shape[::-1], bool)
    is_new[:, 0] = True
    for line in range(1, len(ids)):
        is_new[several, line] = (ids[:line, several] != ids[line, several]).all(axis=0)
    places, lines = np.nonzero(is_new)  # In the order of the rows, which decides among equal times.
    return rows[places], ids[lines, places]
