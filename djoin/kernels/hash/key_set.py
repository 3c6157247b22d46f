"""The key filter: a compact set of one side's keys, to drop the other side's rows that can't match.

Predicate transfer applies it as rows are read, and a shuffle before they move. It knows a key by
its *tag*: an integer that equal keys share, either a word or a 32-bit hash.

Words that lie close together are held exactly, as a bitmap. Other tags go into a blocked Bloom
filter, which lets a few rows too many through. Each key sets four bits of a single 64-bit block, so
a test reads memory once.
"""

from collections.abc import Sequence

import numpy as np

from djoin.kernels.compiled import LOOKAHEAD, Array, empty, loop, prefetch, read_only

_U64 = np.uint64
_KEYS_PER_BLOCK = 4  # This gives a false positive rate of about 1 in 200.
# A bitmap this small stays in the cache. A larger one may take a word for each key.
_SMALL_BITMAP_BITS = 2**24
_MOST_KEPT = 0.85


def filter_pays(kept: int, rows: int) -> bool:
    """Return whether a filter that keeps ``kept`` of ``rows`` saves more time than it takes."""
    return kept < _MOST_KEPT * rows


class KeySet:
    """The set of the keys whose tags are in these arrays."""

    def __init__(self, parts: Sequence[Array]) -> None:
        count = sum(map(len, parts))
        ends = [int(end) for tags in parts if len(tags) for end in (tags.min(), tags.max())]
        self._low, high = min(ends, default=0), max(ends, default=0)
        is_dense = high - self._low < max(_SMALL_BITMAP_BITS, 64 * count)
        self._is_bitmap = is_dense and all(tags.dtype != np.uint32 for tags in parts)
        if self._is_bitmap:
            # The last word stays empty, for the keys that are out of range.
            self._words = np.zeros((high - self._low) // 64 + 2, _U64)
            for tags in parts:
                _set_bits(read_only(tags), self._low, self._words)
        else:
            self._words = np.zeros(count // _KEYS_PER_BLOCK + 1, _U64)
            for tags in parts:
                _add_to_bloom(_hashes(tags), self._words)

    def __sizeof__(self) -> int:
        return self._words.nbytes

    def select(self, tags: Array, unmatchable: Array | None = None) -> Array:
        """Return the numbers of the rows whose key may be in the set, in order."""
        if self._is_bitmap:
            rows = empty(len(tags) + 1)
            rows = rows[: _select_by_bits(read_only(tags), self._low, read_only(self._words), rows)]
        else:
            found = empty(len(tags), bool)
            _test_bloom(_hashes(tags), read_only(self._words), found)
            rows = np.flatnonzero(found)
        return rows if unmatchable is None else rows[~unmatchable[rows]]


def _hashes(tags: Array) -> Array:
    if tags.dtype == np.uint32:
        return read_only(tags)
    hashes = empty(len(tags), np.uint32)
    _hash_words(read_only(tags), hashes)
    return read_only(hashes)


@loop
def _hash_words(tags: Array, hashes: Array) -> None:
    for i in range(len(tags)):
        word = _U64(tags[i])
        hashes[i] = ((word ^ (word >> _U64(32))) * _U64(0xD6E8FEB86659FD93)) >> _U64(32)


@loop
def _set_bits(tags: Array, low: int, words: Array) -> None:
    for tag in tags:
        bit = _U64(tag) - _U64(low)
        words[bit >> _U64(6)] |= _U64(1) << (bit & _U64(63))


@loop
def _select_by_bits(tags: Array, low: int, words: Array, rows: Array) -> int:
    """Write the numbers of the rows whose bit is set to ``rows``, and return how many they are."""
    count, last = np.int64(0), _U64(len(words) - 1)
    for i in range(len(tags)):
        bit = _U64(tags[i]) - _U64(low)
        rows[_U64(count)] = i  # Written either way, which spares a branch that can't be predicted.
        count += np.int64((words[min(bit >> _U64(6), last)] >> (bit & _U64(63))) & _U64(1))
    return int(count)


@loop
def _block_of(hashed: np.uint32, bloom: Array) -> np.int64:
    """Return the index of the block that a hash belongs to."""
    return np.int64((_U64(hashed) * _U64(len(bloom))) >> _U64(32))


@loop
def _bits_of(hashed: np.uint32) -> np.uint64:
    """Return the bits that a hash sets in its block."""
    mixed, bits = _U64(hashed) * _U64(0x9E3779B97F4A7C15), _U64(0)
    for shift in range(40, 64, 6):
        bits |= _U64(1) << ((mixed >> _U64(shift)) & _U64(63))
    return bits


@loop
def _add_to_bloom(hashes: Array, bloom: Array) -> None:
    for hashed in hashes:
        bloom[_block_of(hashed, bloom)] |= _bits_of(hashed)


@loop
def _test_bloom(hashes: Array, bloom: Array, found: Array) -> None:
    last = len(hashes) - 1
    for i in range(len(hashes)):
        prefetch(bloom, _block_of(hashes[min(i + 2 * LOOKAHEAD, last)], bloom))
        bits = _bits_of(hashes[i])
        found[i] = bloom[_block_of(hashes[i], bloom)] & bits == bits
