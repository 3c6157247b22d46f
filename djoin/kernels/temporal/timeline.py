"""Sorts the build side of a temporal join by group and time, and searches it.

Neither side needs to be sorted. A hash table finds a probe row's group, and a binary search finds
its time within the group. The build side's times and groups are held in memory, nothing spills, and
results come in probe order.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from djoin.kernels.aggregate.groups import groups_by_values
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array, empty, loop, opaque, prefetch, read_only
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import KeyEncoder, NormalizedKeys
from djoin.kernels.temporal.segments import sort_by_group

# How many binary searches advance together, so that their cache misses overlap.
_INTERLEAVED_SEARCHES = 64


class Timeline:
    """The build side's rows, grouped, and sorted by time within each group.

    It takes the group columns, their domains, and each row's time as a word. Rows with equal times
    keep their order, and rows with a null in a group column are left out, unless ``nulls_equal``.

    ``order`` is the sorted row numbers, and ``words`` their times. Group ``g`` takes up the
    positions from ``edges[g]`` to ``edges[g + 1]`` in both.
    """

    def __init__(
        self, groups: Batch, words: Array, domains: Sequence[Domain], nulls_equal: bool = False
    ) -> None:
        self._encoder = KeyEncoder(domains, nulls_equal)
        (keys,) = self._encoder.learn(groups)
        rows = None if keys.unmatchable is None else np.flatnonzero(~keys.unmatchable)
        values = _as_column(keys) if rows is None else _as_column(keys).take(rows)
        ids, firsts = groups_by_values([values], len(values))
        distinct = groups.take(firsts if rows is None else rows[firsts])
        self._table = HashTable(self._encoder.encode(distinct))
        order, ordered, self.edges = sort_by_group(
            ids, len(firsts), words if rows is None else words[rows]
        )
        self.order, self.words = order if rows is None else rows[order], read_only(ordered)

    def ranges(self, groups: Batch) -> tuple[Array, Array]:
        """Return the start and size of each probe row's group, or -1 and 0 if it has none."""
        ids = self._table.probe(self._encoder.encode(groups)).start
        starts = np.where(ids < 0, -1, self.edges[ids])
        return read_only(starts), read_only(np.where(ids < 0, 0, self.edges[ids + 1] - starts))


def _as_column(keys: NormalizedKeys) -> pa.Array:
    if keys.data is None:
        return pa.array(keys.values)
    buffers = [None, pa.py_buffer(keys.values), pa.py_buffer(keys.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(keys), buffers)


def search(build: Array, starts: Array, sizes: Array, probe: Array, inclusive: bool) -> Array:
    """Count, for each probe word, the build words of its group that are below it.

    If ``inclusive``, equal words count too. ``starts`` and ``sizes`` come from ``Timeline.ranges``.
    """
    counts = empty(len(probe))
    if len(build):
        _interleaved_search(
            read_only(build), starts, sizes, probe, inclusive, counts, empty(_INTERLEAVED_SEARCHES)
        )
    else:
        counts.fill(0)
    return counts


@loop
def _interleaved_search(
    build: Array,
    starts: Array,
    sizes: Array,
    probe: Array,
    inclusive: bool,
    counts: Array,
    remaining: Array,
) -> None:
    """Fill ``counts`` by branch-free binary searches, ``len(remaining)`` of them at a time.

    While a search runs, its entry in ``counts`` is the start of the range that is left to search,
    and its entry in ``remaining`` is that range's size.
    """
    for first in range(0, len(probe), len(remaining)):
        width, longest = min(len(remaining), len(probe) - first), 0
        for i in range(width):
            counts[first + i], remaining[i] = max(starts[first + i], 0), sizes[first + i]
            prefetch(build, counts[first + i] + (remaining[i] >> 1))
            longest = max(longest, remaining[i])
        while longest > 1:
            for i in range(width):
                row, half = np.uint64(first + i), remaining[i] >> 1
                is_before = _is_before(build[np.uint64(counts[row] + half)], probe[row], inclusive)
                counts[row] += half & -is_before
                remaining[i] -= half
                prefetch(build, counts[row] + (remaining[i] >> 1))
            longest -= longest >> 1
        for i in range(width):
            row = np.uint64(first + i)
            is_before = _is_before(build[np.uint64(counts[row])], probe[row], inclusive)
            counts[row] = (counts[row] - starts[row] + is_before) * (remaining[i] > 0)


@loop
def _is_before(build: int, probe: int, inclusive: bool) -> int:
    """Return 1 if the build word counts as before the probe word, else 0, without a branch."""
    return int(opaque(np.int64((build < probe) | (inclusive & (build == probe)))))
