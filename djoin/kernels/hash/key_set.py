"""A compact set of one column's keys, to drop another table's rows that can't match any.

Keys of one word that lie close together are held exactly, as a bitmap. Others go into a Bloom
filter, which lets a few rows too many through.
"""

import numpy as np

from djoin.kernels.compiled import Array, empty, loop, read_only
from djoin.kernels.hash.bloom import build_bloom_filter, might_contain
from djoin.kernels.hash.table import key_tags
from djoin.kernels.keys.encoding import NormalizedKeys

_U64 = np.uint64
# A bitmap this small stays in the cache. A larger one may take a word for each key.
_SMALL_BITMAP_BITS = 2**24


def matchable_tags(keys: NormalizedKeys) -> Array:
    """Return a word for each key that can match. Equal keys have equal words."""
    tags = key_tags(keys)
    return tags if keys.unmatchable is None else tags[~keys.unmatchable]


class KeySet:
    """The set of the keys that have these ``matchable_tags``."""

    def __init__(self, tags: Array) -> None:
        self._low, high = (int(tags.min()), int(tags.max())) if len(tags) else (0, 0)
        self._is_bitmap = high - self._low < max(_SMALL_BITMAP_BITS, 64 * len(tags))
        if self._is_bitmap:
            # The last word stays empty, for the keys that are out of range.
            self._words = np.zeros((high - self._low) // 64 + 2, _U64)
            _set_bits(read_only(tags), self._low, self._words)
        else:
            self._words = build_bloom_filter([_hashes(tags)])

    def __sizeof__(self) -> int:
        return self._words.nbytes

    def select(self, keys: NormalizedKeys) -> Array:
        """Return the numbers of the rows whose key may be in the set, in order."""
        tags = key_tags(keys)
        if self._is_bitmap:
            rows = empty(len(tags) + 1)
            rows = rows[: _select_by_bits(tags, self._low, read_only(self._words), rows)]
        else:
            rows = np.flatnonzero(might_contain(self._words, _hashes(tags)))
        return rows if keys.unmatchable is None else rows[~keys.unmatchable[rows]]


def _hashes(tags: Array) -> Array:
    hashes = empty(len(tags), np.uint32)
    _hash_words(read_only(tags), hashes)
    return hashes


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
