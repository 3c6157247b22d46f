"""Two cheap tests that rule out keys which the other side lacks: a Bloom filter, and a range.

The Bloom filter is an array of 64-bit blocks. Each key sets four bits of a single block, so a test
reads memory once.
"""

from collections.abc import Sequence

import numpy as np

from djoin.kernels.compiled import LOOKAHEAD, Array, empty, loop, prefetch, read_only

_KEYS_PER_BLOCK = 4  # This gives a false positive rate of about 1 in 200.
_U64 = np.uint64


def build_bloom_filter(hashes: Sequence[Array]) -> Array:
    """Build a Bloom filter that holds the 32-bit key hashes of all these arrays."""
    bloom = np.zeros(sum(map(len, hashes)) // _KEYS_PER_BLOCK + 1, _U64)
    for part in hashes:
        _add(read_only(part), bloom)
    return bloom


def might_contain(bloom: Array, hashes: Array) -> Array:
    """Return a mask of the hashes that may be in the filter. False is always right."""
    found = empty(len(hashes), bool)
    _test_bloom(read_only(hashes), read_only(bloom), found)
    return found


def within(words: Array, low: int, high: int) -> Array:
    """Return a mask of the words from ``low`` to ``high``, both included."""
    found = empty(len(words), bool)
    _test_range(read_only(words), low, high, found)
    return found


@loop
def _test_range(words: Array, low: int, high: int, found: Array) -> None:
    for i in range(len(words)):
        found[i] = (low <= words[i]) & (words[i] <= high)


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
def _add(hashes: Array, bloom: Array) -> None:
    for hashed in hashes:
        bloom[_block_of(hashed, bloom)] |= _bits_of(hashed)


@loop
def _test_bloom(hashes: Array, bloom: Array, found: Array) -> None:
    last = len(hashes) - 1
    for i in range(len(hashes)):
        prefetch(bloom, _block_of(hashes[min(i + 2 * LOOKAHEAD, last)], bloom))
        bits = _bits_of(hashes[i])
        found[i] = bloom[_block_of(hashes[i], bloom)] & bits == bits
