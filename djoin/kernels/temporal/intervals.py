"""Finds the intervals that contain each point, or overlap each interval, and visits no others.

It holds all of the build side's intervals in memory, sorted by group and start, and spills nothing.
Points may come in any order, and their results keep that order.

Two searches count a point's intervals: those that have started, less those that have ended. So the
size of the output is known before it is made. A walk back from the last interval to have started
then collects them, and a tree of the latest ends lets it skip those that ended before the point.
For an interval, it is the same with those that start by its end, and haven't ended by its start.
"""

from collections.abc import Sequence

import numpy as np

from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import LOOKAHEAD, Array, empty, kernel, loop, prefetch, read_only
from djoin.kernels.keys.domains import Domain
from djoin.kernels.temporal.timeline import Timeline, search
from djoin.kernels.temporal.times import LOWEST


class IntervalIndex:
    """An index of the build side's intervals, each with a group and a row number.

    ``starts`` and ``ends`` are times as words, and an interval includes both. No interval may end
    before it starts. ``domains`` are those of the group columns.
    """

    def __init__(
        self, groups: Batch, starts: Array, ends: Array, rows: Array, domains: Sequence[Domain]
    ) -> None:
        self._timeline = Timeline(groups, starts, domains)
        order, edges = self._timeline.order, self._timeline.edges
        self._rows, ends = read_only(rows[order]), ends[order]
        group_of = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        ascending = ((ends[1:] >= ends[:-1]) | (np.diff(group_of) > 0)).all()
        # The ends sorted within each group, for counting. The tree has them in order of start.
        self._ends = ends if ascending else ends[np.lexsort((ends, group_of))]
        self._tree = _max_end_tree(read_only(ends))
        self.has_repeats = bool((np.bincount(rows) > 1).any())  # A row has two intervals.

    def count(self, groups: Batch, points: Array, reaches: Array) -> tuple[Array, Array]:
        """Return the ``stops`` and ``counts`` that ``collect`` takes.

        A point's stop is the position just after the last interval of its group to start at or
        before its reach. Its count is how many of those end at or after the point.
        """
        starts, sizes = self._timeline.ranges(groups)
        started = search(self._timeline.words, starts, sizes, reaches, True)
        stops = empty(len(points))
        _count_containing(read_only(self._ends), starts, points, stops, started)
        return stops, started

    def collect(self, points: Array, stops: Array, counts: Array) -> Array:
        """Return the row numbers of each point's intervals, point by point, latest start first."""
        found = empty(int(counts.sum()))
        _collect(self._tree, self._rows, points, read_only(stops), read_only(counts), found)
        return found


@kernel
def _max_end_tree(ends: Array) -> Array:
    """Build a binary tree whose leaves are the ends, and whose other nodes are their maximums.

    The tree is one array. Node ``n`` has children ``2n`` and ``2n + 1``, so the leaves are its
    second half.
    """
    size = 1
    while size < len(ends):
        size *= 2
    tree = np.full(2 * size, LOWEST)
    for i in range(len(ends)):
        tree[size + i] = ends[i]
    for node in range(size - 1, 0, -1):
        tree[node] = max(tree[2 * node], tree[2 * node + 1])
    return tree


@loop
def _count_containing(
    ends: Array, starts: Array, points: Array, stops: Array, counts: Array
) -> None:
    """Turn ``counts`` of the intervals that have started into counts of those not yet ended.

    Also fill ``stops``. ``starts`` is where each point's group begins. The search gallops back over
    the sorted ends in doubling steps, so it is short when few intervals contain the point.
    """
    last = len(points) - 1
    for i in range(len(points)):
        ahead = min(i + LOOKAHEAD, last)
        prefetch(ends, starts[ahead] + counts[ahead] - 1)
        stop = stops[i] = starts[i] + counts[i]
        found, step = 0, 1
        while found + step <= counts[i] and ends[stop - found - step] >= points[i]:
            found, step = found + step, 2 * step
        while step > 1:
            step >>= 1
            if found + step <= counts[i] and ends[stop - found - step] >= points[i]:
                found += step
        counts[i] = found


@loop
def _collect(
    tree: Array, rows: Array, points: Array, stops: Array, counts: Array, found: Array
) -> None:
    """Fill ``found`` by walking back from each point's stop until its count is reached."""
    size, out, last = len(tree) >> 1, 0, len(points) - 1
    for i in range(len(points)):
        ahead = stops[min(i + LOOKAHEAD, last)] - 1
        prefetch(tree, size + ahead)
        prefetch(rows, ahead)
        node = size + stops[i]
        for _ in range(counts[i]):
            node -= 1
            while tree[node] < points[i]:  # Go up and left, to a subtree with a match,
                node = node - 1 if node & 1 else (node >> 1) - 1
            while node < size:  # and then down to its last match.
                node = 2 * node + (tree[2 * node + 1] >= points[i])
            found[out] = rows[node - size]
            out += 1
