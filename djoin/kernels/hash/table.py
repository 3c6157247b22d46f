"""The hash table: open addressing over (word, first row) slots, at most half full.

A word key is its own tag. A byte key is tagged by a 64-bit hash and compared in full. Word keys
that lie close together need no hash, and take a ``DenseIndex`` in place of the slots.
"""

import numpy as np

from djoin.kernels.columns.batch import group_rows
from djoin.kernels.compiled import LOOKAHEAD, Array, empty, frozen, load_word, loop, prefetch
from djoin.kernels.hash.dense import DenseIndex
from djoin.kernels.keys.encoding import Keys
from djoin.kernels.matches import Matches

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_SPARE_SLOTS = 2**19  # A small table is kept emptier, which spares mispredicted branches.


class HashTable:
    """Finds the rows of the held keys. Safe to probe from many threads."""

    BYTES_PER_ROW = 32

    def __init__(self, keys: Keys) -> None:
        self.keys, self.tags = keys, _tags(keys)
        self._dense = DenseIndex.suiting(keys.values) if keys.data is None else None
        first, skip = empty(len(keys)), keys.unmatchable
        if self._dense:
            repeats = self._dense.build(keys.values, skip, first)
        else:
            self._slots = empty(2 * (2 * len(keys) + min(6 * len(keys), _SPARE_SLOTS) + 16))
            self._slots.fill(-1)
            repeats = _build(self.tags, skip, keys.values, keys.data, self._slots, first)
        self._groups: tuple[Array, Array] | None = None
        if repeats:
            order = empty(len(keys))
            self._groups = group_rows(frozen(first), len(keys), order), order

    def repeated_rows(self) -> Array:
        """The first row of each key that occurs more than once."""
        if self._groups is None:
            return np.empty(0, np.int64)
        return np.flatnonzero(np.diff(self._groups[0]) > 1)

    def by_group(self) -> Array:
        """The rows in the order in which a probe's ranges count them."""
        if self._groups is None:
            return np.arange(len(self.keys))
        edges, order = self._groups
        return order[: edges[-1]]

    def distinct(self) -> tuple[Array, Array]:
        """The first row of each key that can match, and how many rows have that key."""
        if self._groups is not None:
            counts = np.diff(self._groups[0])
        else:
            skipped = self.keys.unmatchable
            counts = np.ones(len(self.keys), np.int64) if skipped is None else 1 - skipped
        firsts = np.flatnonzero(counts)
        return firsts, counts[firsts]

    def probe(self, keys: Keys) -> Matches:
        tags, found = _tags(keys), empty(len(keys))
        if self._dense:
            self._dense.find(tags, found)
        else:
            _find(tags, self._slots, found)
        if keys.unmatchable is not None:
            found[keys.unmatchable] = -1
        if keys.data is not None and self.keys.data is not None:
            held = self.keys
            _confirm(tags, keys.values, keys.data, self._slots, held.values, self.keys.data, found)
        if self._groups is None:
            return Matches(found, None, None, len(self.keys))
        edges, order = self._groups
        count = empty(len(keys))
        _to_ranges(edges, found, count)
        return Matches(found, count, order, len(self.keys))


def _tags(keys: Keys) -> Array:
    if keys.data is None:
        return keys.values
    tags = empty(len(keys))
    _hash_bytes(keys.values, keys.data, tags)
    return frozen(tags)


@loop
def _mix(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> _HALF)) * _ODD
    return (word ^ (word >> _HALF)) * _ODD


@loop
def _home(tag: int, slots: Array) -> int:
    """Where the search for a tag starts."""
    spread = _mix(np.uint64(tag)) >> _HALF
    return 2 * int(np.int64((spread * np.uint64(len(slots) >> 1)) >> _HALF))


@loop
def _next(slot: int, slots: Array) -> int:
    return slot + 2 if slot + 2 < len(slots) else 0


@loop
def _tail(data: Array, start: int, stop: int) -> np.uint64:
    """Fewer than eight bytes as a word."""
    if start + 8 <= len(data):
        mask = (np.uint64(1) << np.uint64(8 * (stop - start))) - np.uint64(1)
        return np.uint64(load_word(data, start) & mask)
    word = np.uint64(0)
    for at in range(start, stop):
        word |= np.uint64(data[at]) << np.uint64(8 * (at - start))
    return word


@loop
def _hash_bytes(offsets: Array, data: Array, tags: Array) -> None:
    for row in range(len(tags)):
        at, stop = offsets[row], offsets[row + 1]
        state = np.uint64(stop - at) * _ODD
        while at + 8 <= stop:
            state = _mix(state ^ load_word(data, at))
            at += 8
        tags[row] = state ^ _tail(data, at, stop)


@loop
def _same(offsets: Array, data: Array, row: int, others: Array, text: Array, other: int) -> bool:
    at, stop, there = offsets[row], offsets[row + 1], others[other]
    if stop - at != others[other + 1] - there:
        return False
    while at + 8 <= stop:
        if load_word(data, at) != load_word(text, there):
            return False
        at += 8
        there += 8
    return bool(_tail(data, at, stop) == _tail(text, there, there + stop - at))


@loop
def _build(
    tags: Array, skip: Array | None, offsets: Array, data: Array | None, slots: Array, first: Array
) -> int:
    """Fill the slots and each row's first equal row. Returns how many rows are repeats."""
    repeats = 0
    last = len(tags) - 1
    for row in range(len(tags)):
        prefetch(slots, _home(tags[min(row + LOOKAHEAD, last)], slots))
        if skip is not None and skip[row]:
            first[row] = -1
            continue
        slot = _home(tags[row], slots)
        while slots[slot + 1] >= 0:
            if slots[slot] == tags[row]:
                if data is None:
                    break
                if _same(offsets, data, row, offsets, data, slots[slot + 1]):
                    break
            slot = _next(slot, slots)
        if slots[slot + 1] < 0:
            slots[slot] = tags[row]
            slots[slot + 1] = row
        else:
            repeats += 1
        first[row] = slots[slot + 1]
    return repeats


@loop
def _find(tags: Array, slots: Array, found: Array) -> None:
    """The first held row with each tag, or -1."""
    for row in range(len(tags)):
        found[row] = _home(tags[row], slots)
    last = len(tags) - 1
    for row in range(len(tags)):
        prefetch(slots, found[min(row + 2 * LOOKAHEAD, last)])
        slot = found[row]
        while slots[np.uint64(slot)] != tags[row] and slots[np.uint64(slot + 1)] >= 0:
            slot = _next(slot, slots)
        found[row] = slots[np.uint64(slot + 1)]


@loop
def _confirm(
    tags: Array, offsets: Array, data: Array, slots: Array, others: Array, text: Array, found: Array
) -> None:
    """Compare the bytes behind equal tags, and search on where only the hashes were equal."""
    last = len(tags) - 1
    for row in range(len(tags)):
        prefetch(others, found[min(row + 2 * LOOKAHEAD, last)])
        prefetch(text, others[found[min(row + LOOKAHEAD, last)]])
        if found[row] < 0 or _same(offsets, data, row, others, text, found[row]):
            continue
        slot = _home(tags[row], slots)
        while slots[slot + 1] >= 0 and not _same(offsets, data, row, others, text, slots[slot + 1]):
            slot = _next(slot, slots)
        found[row] = slots[slot + 1]


@loop
def _to_ranges(edges: Array, found: Array, count: Array) -> None:
    """Turn each first row into where its group starts, and fill in the group's size."""
    last = len(found) - 1
    for row in range(len(found)):
        prefetch(edges, found[min(row + LOOKAHEAD, last)])
        first = found[row]
        count[row] = 0
        if first >= 0:
            found[row] = edges[first]
            count[row] = edges[first + 1] - edges[first]
