"""Direct addressing in place of hashing, for keys that fill much of their range, like ids."""

import numpy as np

from djoin.kernels.compiled import LOOKAHEAD, Array, empty, loop, prefetch

_SLOTS_PER_ROW = 8  # A slot has four bytes, so the index is never larger than a hash table.


class DenseIndex:
    """An array that maps a one-word key to the first build row that has it.

    A key's slot is its distance from the lowest key. A slot holds -1 if no row has that key.
    """

    def __init__(self, low: int, high: int) -> None:
        self._low = low
        self._slots = empty(high - low + 2, np.int32)  # The last is for keys out of range.
        self._slots.fill(-1)

    @staticmethod
    def if_dense(words: Array) -> "DenseIndex | None":
        """Return an empty index for these words, or None if they are too sparse or too many."""
        if not 0 < len(words) < 2**31:
            return None
        low, high = int(words.min()), int(words.max())
        return DenseIndex(low, high) if high - low < _SLOTS_PER_ROW * len(words) else None

    def build(self, words: Array, skip: Array | None, first_rows: Array) -> int:
        """Insert the words, and return how many rows repeat an earlier row's key.

        Fill ``first_rows`` with the first row that has each row's key, or -1 for a row that
        ``skip`` masks.
        """
        return _build(words, skip, self._low, self._slots, first_rows)

    def find(self, words: Array, found: Array) -> None:
        """Fill ``found`` with the first build row that has each word, or -1."""
        _find(words, self._low, self._slots, found)


@loop
def _slot(word: int, low: int, slots: Array) -> np.int64:
    # Unsigned, so that a key below the lowest wraps round to a distance past the end.
    return np.int64(min(np.uint64(word) - np.uint64(low), np.uint64(len(slots) - 1)))


@loop
def _build(words: Array, skip: Array | None, low: int, slots: Array, first_rows: Array) -> int:
    repeats, last = 0, len(words) - 1
    for row in range(len(words)):
        prefetch(slots, _slot(words[min(row + 2 * LOOKAHEAD, last)], low, slots))
        if skip is not None and skip[row]:
            first_rows[row] = -1
            continue
        slot = _slot(words[row], low, slots)
        if slots[slot] < 0:
            slots[slot] = row
        else:
            repeats += 1
        first_rows[row] = slots[slot]
    return repeats


@loop
def _find(words: Array, low: int, slots: Array, found: Array) -> None:
    last = len(words) - 1
    for row in range(len(words)):
        prefetch(slots, _slot(words[min(row + 2 * LOOKAHEAD, last)], low, slots))
        found[row] = slots[np.uint64(_slot(words[row], low, slots))]
