"""Find the intervals that hold each point, without looking at those that don't.

Two searches count a point's intervals: those that have started, less those that have ended.
A walk back from the last started one then collects them, and a tree of the latest ends carries
it over any that ended early.
"""

from collections.abc import Sequence

import numpy as np

from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import LOOKAHEAD, Array, empty, frozen, kernel, loop, prefetch
from djoin.kernels.keys.domains import Domain
from djoin.kernels.temporal.timeline import Timeline, search
from djoin.kernels.temporal.times import LOWEST


class Intervals:
    """Closed intervals of words, each with a group and a row number. None may be empty."""

    def __init__(
        self, groups: Batch, starts: Array, ends: Array, rows: Array, domains: Sequence[Domain]
    ) -> None:
        self._timeline = Timeline(groups, starts, domains)
        order, edges = self._timeline.order, self._timeline.edges
        self._rows, ends = frozen(rows[order]), ends[order]
        group_of = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        ascending = ((ends[1:] >= ends[:-1]) | (np.diff(group_of) > 0)).all()
        self._ends = ends if ascending else ends[np.lexsort((ends, group_of))]
        self._tree = _latest_ends(frozen(ends))

    def count(self, groups: Batch, points: Array) -> tuple[Array, Array]:
        """For each point: the position after its last started interval, and how many hold it."""
        starts, sizes = self._timeline.ranges(groups)
        started = search(self._timeline.words, starts, sizes, points, True)
        stops = empty(len(points))
        _count_open(frozen(self._ends), starts, points, stops, started)
        return stops, started

    def collect(self, points: Array, stops: Array, counts: Array) -> Array:
        """The row numbers of each point's intervals, point after point."""
        found = empty(int(counts.sum()))
        _collect(self._tree, self._rows, points, frozen(stops), frozen(counts), found)
        return found


@kernel
def _latest_ends(ends: Array) -> Array:
    """A binary tree in one array: the ends are its second half, and a node is their maximum."""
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
def _count_open(ends: Array, starts: Array, points: Array, stops: Array, counts: Array) -> None:
    """From how many have started to how many haven't ended, galloping back over the sorted ends."""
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
    size, out, last = len(tree) >> 1, 0, len(points) - 1
    for i in range(len(points)):
        ahead = stops[min(i + LOOKAHEAD, last)] - 1
        prefetch(tree, size + ahead)
        prefetch(rows, ahead)
        node = size + stops[i]
        for _ in range(counts[i]):
            node -= 1
            while tree[node] < points[i]:  # Up and to the left, to a subtree that has one,
                node = node - 1 if node & 1 else (node >> 1) - 1
            while node < size:  # and down to its last.
                node = 2 * node + (tree[2 * node + 1] >= points[i])
            found[out] = rows[node - size]
            out += 1
