"""Tests that rule keys out: a range of key words, and a Bloom filter over key hashes.

Each key sets four bits of one of the filter's words, so a test loads once.
"""

from collections.abc import Sequence

import numpy as np

from djoin.kernels.compiled import LOOKAHEAD, Array, empty, frozen, loop, prefetch

_KEYS_PER_WORD = 4  # About 1 stranger in 200 passes.
_U64 = np.uint64


def bloom_of(hashes: Sequence[Array]) -> Array:
    words = np.zeros(sum(map(len, hashes)) // _KEYS_PER_WORD + 1, _U64)
    for part in hashes:
        _add(frozen(part), words)
    return words


def may_hold(words: Array, hashes: Array) -> Array:
    found = empty(len(hashes), bool)
    _test(frozen(hashes), frozen(words), found)
    return found


def within(words: Array, low: int, high: int) -> Array:
    found = empty(len(words), bool)
    _bound(frozen(words), low, high, found)
    return found


@loop
def _bound(words: Array, low: int, high: int, found: Array) -> None:
    for i in range(len(words)):
        found[i] = (low <= words[i]) & (words[i] <= high)


@loop
def _word_of(hashed: np.uint32, words: Array) -> np.int64:
    return np.int64((_U64(hashed) * _U64(len(words))) >> _U64(32))


@loop
def _bits_of(hashed: np.uint32) -> np.uint64:
    mixed, bits = _U64(hashed) * _U64(0x9E3779B97F4A7C15), _U64(0)
    for shift in range(40, 64, 6):
        bits |= _U64(1) << ((mixed >> _U64(shift)) & _U64(63))
    return bits


@loop
def _add(hashes: Array, words: Array) -> None:
    for hashed in hashes:
        words[_word_of(hashed, words)] |= _bits_of(hashed)


@loop
def _test(hashes: Array, words: Array, found: Array) -> None:
    last = len(hashes) - 1
    for i in range(len(hashes)):
        prefetch(words, _word_of(hashes[min(i + 2 * LOOKAHEAD, last)], words))
        bits = _bits_of(hashes[i])
        found[i] = words[_word_of(hashes[i], words)] & bits == bits
