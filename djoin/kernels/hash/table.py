"""The hash table of a hash join, which finds the build rows that have each probe row's key.

It needs both sides' normalized keys from one ``KeyEncoder``, in any order. It holds the build
side's keys in memory and spills nothing. Matches come in probe order, and those of one probe row in
build order.

The table uses open addressing with linear probing, and is at most half full. A slot is two words: a
key's *tag*, and the first build row with that key, or -1 if the slot is empty. A one-word key is
its own tag. A byte string's tag is a 64-bit hash, so its bytes are compared as well. One-word keys
that lie close together need no hash, and get a ``DenseIndex`` in place of the slots. If any key
repeats, a separate array lists the build rows grouped by key.
"""

import numpy as np

from djoin.kernels.columns.batch import group_rows
from djoin.kernels.compiled import LOOKAHEAD, Array, empty, load_word, loop, prefetch, read_only
from djoin.kernels.hash.dense import DenseIndex
from djoin.kernels.keys.encoding import NormalizedKeys
from djoin.kernels.matches import Matches

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_WORD = np.uint64(32)
_SPARE_SLOTS = 2**19  # A small table is kept emptier, which spares mispredicted branches.


class HashTable:
    """An index of the build side's keys. It is safe to probe from many threads at once."""

    BYTES_PER_ROW = 32  # For estimates of memory: two slots of two words each.

    def __init__(self, keys: NormalizedKeys) -> None:
        self.keys, self.tags = keys, key_tags(keys)
        self._dense = DenseIndex.if_dense(keys.values) if keys.data is None else None
        first_rows, skip = empty(len(keys)), keys.unmatchable
        if self._dense:
            repeats = self._dense.build(keys.values, skip, first_rows)
        else:
            self._slots = empty(2 * (2 * len(keys) + min(6 * len(keys), _SPARE_SLOTS) + 16))
            self._slots.fill(-1)
            repeats = _build(self.tags, skip, keys.values, keys.data, self._slots, first_rows)
        # The edges and order of ``group_rows``, where a key's group is its first row's number.
        self._groups: tuple[Array, Array] | None = None
        if repeats:
            order = empty(len(keys))
            self._groups = group_rows(read_only(first_rows), len(keys), order), order

    def repeated_rows(self) -> Array:
        """Return the first row of each key that occurs more than once."""
        if self._groups is None:
            return np.empty(0, np.int64)
        return np.flatnonzero(np.diff(self._groups[0]) > 1)

    def by_group(self) -> Array:
        """Return the build rows grouped by key: the array that ``Matches.start`` points into."""
        if self._groups is None:
            return np.arange(len(self.keys))
        edges, order = self._groups
        return order[: edges[-1]]

    def distinct(self) -> tuple[Array, Array]:
        """Return the first row of each key that can match, and how many rows have that key."""
        if self._groups is not None:
            counts = np.diff(self._groups[0])
        else:
            skipped = self.keys.unmatchable
            counts = np.ones(len(self.keys), np.int64) if skipped is None else 1 - skipped
        firsts = np.flatnonzero(counts)
        return firsts, counts[firsts]

    def probe(self, keys: NormalizedKeys) -> Matches:
        """Find the build rows that match each of the probe side's keys."""
        tags, found = key_tags(keys), empty(len(keys))
        if self._dense:
            self._dense.find(tags, found)
        else:
            _find(tags, self._slots, found)
        if keys.unmatchable is not None:
            found[keys.unmatchable] = -1
        if keys.data is not None and self.keys.data is not None:
            build = self.keys
            _confirm_bytes(
                tags, keys.values, keys.data, self._slots, build.values, self.keys.data, found
            )
        if self._groups is None:
            return Matches(found, None, None, len(self.keys))
        edges, order = self._groups
        count = empty(len(keys))
        _to_ranges(edges, found, count)
        return Matches(found, count, order, len(self.keys))


def key_tags(keys: NormalizedKeys) -> Array:
    """Return each key's tag: the word itself, or a hash of the byte string."""
    return keys.values if keys.data is None else read_only(hashes_of_bytes(keys.values, keys.data))


def hashes_of_bytes(offsets: Array, data: Array) -> Array:
    """Return a word for each byte string. Unequal ones may share a word, though few do."""
    tags = empty(len(offsets) - 1)
    _hash_bytes(offsets, data, tags)
    return tags


@loop
def _mix(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> _HALF_WORD)) * _MULTIPLIER
    return (word ^ (word >> _HALF_WORD)) * _MULTIPLIER


@loop
def _home_slot(tag: int, slots: Array) -> int:
    """Return the position in ``slots`` at which the search for a tag starts."""
    spread = _mix(np.uint64(tag)) >> _HALF_WORD
    return 2 * int(np.int64((spread * np.uint64(len(slots) >> 1)) >> _HALF_WORD))


@loop
def _next_slot(slot: int, slots: Array) -> int:
    return slot + 2 if slot + 2 < len(slots) else 0


@loop
def _load_tail(data: Array, start: int, stop: int) -> np.uint64:
    """Read the last bytes of a key, fewer than eight, as a word padded with zeros."""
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
        state = np.uint64(stop - at) * _MULTIPLIER
        while at + 8 <= stop:
            state = _mix(state ^ load_word(data, at))
            at += 8
        tags[row] = state ^ _load_tail(data, at, stop)


@loop
def _bytes_equal(
    offsets: Array, data: Array, row: int, other_offsets: Array, other_data: Array, other_row: int
) -> bool:
    at, stop, other_at = offsets[row], offsets[row + 1], other_offsets[other_row]
    if stop - at != other_offsets[other_row + 1] - other_at:
        return False
    while at + 8 <= stop:
        if load_word(data, at) != load_word(other_data, other_at):
            return False
        at += 8
        other_at += 8
    return bool(
        _load_tail(data, at, stop) == _load_tail(other_data, other_at, other_at + stop - at)
    )


@loop
def _build(
    tags: Array,
    skip: Array | None,
    offsets: Array,
    data: Array | None,
    slots: Array,
    first_rows: Array,
) -> int:
    """Insert the keys into ``slots``, and return how many rows repeat an earlier row's key.

    Fill ``first_rows`` with the first row that has each row's key, or -1 for a row that ``skip``
    masks. ``data`` is None for one-word keys.
    """
    repeats = 0
    last = len(tags) - 1
    for row in range(len(tags)):
        prefetch(slots, _home_slot(tags[min(row + LOOKAHEAD, last)], slots))
        if skip is not None and skip[row]:
            first_rows[row] = -1
            continue
        slot = _home_slot(tags[row], slots)
        while slots[slot + 1] >= 0:
            if slots[slot] == tags[row]:
                if data is None:
                    break
                if _bytes_equal(offsets, data, row, offsets, data, slots[slot + 1]):
                    break
            slot = _next_slot(slot, slots)
        if slots[slot + 1] < 0:
            slots[slot] = tags[row]
            slots[slot + 1] = row
        else:
            repeats += 1
        first_rows[row] = slots[slot + 1]
    return repeats


@loop
def _find(tags: Array, slots: Array, found: Array) -> None:
    """Fill ``found`` with the first build row that has each tag, or -1."""
    for row in range(len(tags)):
        found[row] = _home_slot(tags[row], slots)
    last = len(tags) - 1
    for row in range(len(tags)):
        prefetch(slots, found[min(row + 2 * LOOKAHEAD, last)])
        slot = found[row]
        while slots[np.uint64(slot)] != tags[row] and slots[np.uint64(slot + 1)] >= 0:
            slot = _next_slot(slot, slots)
        found[row] = slots[np.uint64(slot + 1)]


@loop
def _confirm_bytes(
    tags: Array,
    offsets: Array,
    data: Array,
    slots: Array,
    build_offsets: Array,
    build_data: Array,
    found: Array,
) -> None:
    """Check each row in ``found`` by its bytes, and search on where only the tags were equal."""
    last = len(tags) - 1
    for row in range(len(tags)):
        prefetch(build_offsets, found[min(row + 2 * LOOKAHEAD, last)])
        prefetch(build_data, build_offsets[found[min(row + LOOKAHEAD, last)]])
        if found[row] < 0 or _bytes_equal(
            offsets, data, row, build_offsets, build_data, found[row]
        ):
            continue
        slot = _home_slot(tags[row], slots)
        while slots[slot + 1] >= 0 and not _bytes_equal(
            offsets, data, row, build_offsets, build_data, slots[slot + 1]
        ):
            slot = _next_slot(slot, slots)
        found[row] = slots[slot + 1]


@loop
def _to_ranges(edges: Array, found: Array, count: Array) -> None:
    """Replace each first row in ``found`` with its group's start, and fill in the group's size."""
    last = len(found) - 1
    for row in range(len(found)):
        prefetch(edges, found[min(row + LOOKAHEAD, last)])
        first_row = found[row]
        count[row] = 0
        if first_row >= 0:
            found[row] = edges[first_row]
            count[row] = edges[first_row + 1] - edges[first_row]
