"""Direct addressing, for word keys that fill much of their range, as serial numbers do."""

import numpy as np

from djoin.kernels.compiled import LOOKAHEAD, Array, empty, loop, prefetch

_SLOTS_PER_ROW = 8  # Of four bytes, so that it is never larger than a hash table.


class DenseIndex:
    """The first row of each key, at the key's distance from the lowest."""

    def __init__(self, low: int, high: int) -> None:
        self._low = low
        self._rows = empty(high - low + 2, np.int32)  # The last stands for all keys outside.
        self._rows.fill(-1)

    @staticmethod
    def suiting(words: Array) -> "DenseIndex | None":
        if not 0 < len(words) < 2**31:
            return None
        low, high = int(words.min()), int(words.max())
        return DenseIndex(low, high) if high - low < _SLOTS_PER_ROW * len(words) else None

    def build(self, words: Array, skip: Array | None, first: Array) -> int:
        """Fill in each row's first equal row. Returns how many rows are repeats."""
        return _build(words, skip, self._low, self._rows, first)

    def find(self, words: Array, found: Array) -> None:
        _find(words, self._low, self._rows, found)


@loop
def _slot(word: int, low: int, rows: Array) -> np.int64:
    # Unsigned, so that a key below the lowest wraps round to a distance past the end.
    return np.int64(min(np.uint64(word) - np.uint64(low), np.uint64(len(rows) - 1)))


@loop
def _build(words: Array, skip: Array | None, low: int, rows: Array, first: Array) -> int:
    repeats, last = 0, len(words) - 1
    for row in range(len(words)):
        prefetch(rows, _slot(words[min(row + 2 * LOOKAHEAD, last)], low, rows))
        if skip is not None and skip[row]:
            first[row] = -1
            continue
        slot = _slot(words[row], low, rows)
        if rows[slot] < 0:
            rows[slot] = row
        else:
            repeats += 1
        first[row] = rows[slot]
    return repeats


@loop
def _find(words: Array, low: int, rows: Array, found: Array) -> None:
    last = len(words) - 1
    for row in range(len(words)):
        prefetch(rows, _slot(words[min(row + 2 * LOOKAHEAD, last)], low, rows))
        found[row] = rows[np.uint64(_slot(words[row], low, rows))]
