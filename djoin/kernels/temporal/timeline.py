"""Held rows by group and in time order, and the searches among them."""

from collections.abc import Sequence

import numpy as np

from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array, empty, frozen, loop, opaque, prefetch
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import Encoder

# Searches that advance in step, so that their cache misses overlap.
_SEARCHES = 64


class Timeline:
    """``order`` lists the given rows by group, then by word, then as they came.

    Rows with a null group are left out. ``edges`` are where the groups start and end.
    """

    def __init__(self, groups: Batch, words: Array, domains: Sequence[Domain]) -> None:
        self._encoder = Encoder(domains)
        (keys,) = self._encoder.learn(groups)
        by_time = np.argsort(words, kind="stable")
        if keys.nulls is not None:
            by_time = by_time[~keys.nulls[by_time]]
        self._table = HashTable(self._encoder.encode(groups.take(by_time)))
        self.order = by_time[self._table.by_group()]
        self.words = frozen(words[self.order])
        _, sizes = self._table.distinct()
        self.edges = np.concatenate([[0], np.cumsum(sizes)])

    def ranges(self, groups: Batch) -> tuple[Array, Array]:
        """Where each row's group starts, and how many rows it has."""
        found = self._table.probe(self._encoder.encode(groups))
        sizes = found.probe_matched().astype(np.int64) if found.count is None else found.count
        return frozen(found.start), frozen(sizes)


def search(held: Array, starts: Array, sizes: Array, words: Array, inclusive: bool) -> Array:
    """How many words of each row's range are below its word, or if ``inclusive`` not above it."""
    counts = empty(len(words))
    if len(held):
        _search(frozen(held), starts, sizes, words, inclusive, counts, empty(_SEARCHES))
    else:
        counts.fill(0)
    return counts


@loop
def _search(
    held: Array,
    starts: Array,
    sizes: Array,
    words: Array,
    inclusive: bool,
    counts: Array,
    left: Array,
) -> None:
    for first in range(0, len(words), len(left)):
        width, longest = min(len(left), len(words) - first), 0
        for i in range(width):
            counts[first + i], left[i] = max(starts[first + i], 0), sizes[first + i]
            prefetch(held, counts[first + i] + (left[i] >> 1))
            longest = max(longest, left[i])
        while longest > 1:
            for i in range(width):
                row, half = np.uint64(first + i), left[i] >> 1
                passed = _passes(held[np.uint64(counts[row] + half)], words[row], inclusive)
                counts[row] += half & -passed
                left[i] -= half
                prefetch(held, counts[row] + (left[i] >> 1))
            longest -= longest >> 1
        for i in range(width):
            row = np.uint64(first + i)
            passed = _passes(held[np.uint64(counts[row])], words[row], inclusive)
            counts[row] = (counts[row] - starts[row] + passed) * (left[i] > 0)


@loop
def _passes(held: int, word: int, inclusive: bool) -> int:
    return int(opaque(np.int64((held < word) | (inclusive & (held == word)))))
