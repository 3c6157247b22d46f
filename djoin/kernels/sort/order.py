"""Kernels on key order: checking it, sorting, placing among boundaries, the two-cursor merge."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba.extending import overload

from djoin.kernels.compiled import Array, empty, loop, opaque
from djoin.kernels.keys.encoding import Keys
from djoin.kernels.matches import Matches

# Words, or offsets and bytes.
_Encoded: TypeAlias = Array | tuple[Array, Array]


def first_disorder(keys: Keys) -> int | None:
    """The first row that sorts before the row above it."""
    valued = _valued_prefix(keys)
    ascending = keys.data is None and _least_step(keys.values[:valued]) >= 0
    row = 0 if ascending else _first_descent(_encoded(keys), valued)
    if row > 0:
        return row
    if keys.valueless is not None and not keys.valueless[valued:].all():
        return valued + int(np.argmin(keys.valueless[valued:]))
    return None


def sort_order(keys: Keys) -> Array:
    """Row numbers in stable key order, nulls last."""
    valid = None if keys.valueless is None else pa.array(~keys.valueless).buffers()[1]
    buffers = [valid, *(pa.py_buffer(b) for b in (keys.values, keys.data) if b is not None)]
    type_ = pa.int64() if keys.data is None else pa.large_binary()
    order: Array = pc.sort_indices(pa.Array.from_buffers(type_, len(keys), buffers)).to_numpy()
    return order.view(np.int64)


def count_not_above(keys: Keys, boundaries: Keys) -> Array:
    """For each key, how many of the sorted boundaries are at or below it."""
    counts = empty(len(keys))
    _search(_encoded(keys), _encoded(boundaries), _valued_prefix(boundaries), counts)
    if keys.valueless is not None:
        counts[keys.valueless] = len(boundaries)
    return counts


def merge(probing: Keys, held: Keys) -> tuple[Matches, Array]:
    """Match two sorted sides. Also gives, per probing row, how many held rows sort before it."""
    before = empty(len(probing))
    valued, held_valued = _valued_prefix(probing), _valued_prefix(held)
    if probing.data is None and _least_step(held.values[:held_valued]) > 0:
        start = empty(len(probing))
        done = _merge_distinct(probing.values[:valued], held.values[:held_valued], before, start)
        before[done:], start[done:] = held_valued, -1
        return Matches(start, None, None, len(held)), before
    count = empty(len(probing))
    longest = _merge(_encoded(probing), valued, _encoded(held), held_valued, before, count)
    before[valued:] = held_valued
    count[valued:] = 0
    if probing.unmatchable is not None:
        count[probing.unmatchable] = 0
    start = before if count.all() else np.where(count > 0, before, -1)
    return Matches(start, count if longest > 1 else None, None, len(held)), before


def _valued_prefix(keys: Keys) -> int:
    return len(keys) if keys.valueless is None else int(np.argmax(keys.valueless))


def _encoded(keys: Keys) -> _Encoded:
    return keys.values if keys.data is None else (keys.values, keys.data)


def _compare_words(ours: Any, row: int, theirs: Any, other: int) -> int:
    word, other_word = ours[np.uint64(row)], theirs[np.uint64(other)]
    return int(word > other_word) - int(word < other_word)


def _compare(ours: Any, row: int, theirs: Any, other: int) -> int:
    """Negative, zero or positive, as our key sorts before, with or after theirs."""
    offsets, data = ours
    others, text = theirs
    at, there = offsets[row], others[other]
    length, other_length = offsets[row + 1] - at, others[other + 1] - there
    for i in range(min(length, other_length)):
        difference = np.int64(data[np.uint64(at + i)]) - np.int64(text[np.uint64(there + i)])
        if difference:
            return int(difference)
    return int(length - other_length)


def _choose_compare(ours: Any, row: int, theirs: Any, other: int) -> Any:
    return _compare_words if hasattr(ours, "ndim") else _compare


overload(_compare, strict=False)(_choose_compare)


@loop
def _least_step(words: Array) -> int:
    """-1 if the words ever fall, else 0 if one repeats, else 1. With no exit, it vectorises."""
    falls = repeats = 0
    for row in range(len(words) - 1):
        falls += words[row] > words[row + 1]
        repeats += words[row] == words[row + 1]
    return -1 if falls else int(not repeats)


@loop
def _first_descent(keys: _Encoded, length: int) -> int:
    for row in range(1, length):
        if _compare(keys, row - 1, keys, row) > 0:
            return row
    return 0


@loop
def _search(keys: _Encoded, boundaries: _Encoded, length: int, counts: Array) -> None:
    for row in range(len(counts)):
        low, high = 0, length
        while low < high:
            middle = (low + high) >> 1
            if _compare(keys, row, boundaries, middle) >= 0:
                low = middle + 1
            else:
                high = middle
        counts[row] = low


@loop
def _merge_distinct(probing: Array, held: Array, before: Array, start: Array) -> int:
    """For held words that don't repeat, with no branch to mispredict. Returns the rows done."""
    row = at = 0
    while row < len(probing) and at < len(held):
        word, other = probing[np.uint64(row)], held[np.uint64(at)]
        before[np.uint64(row)] = at
        start[np.uint64(row)] = at | -opaque(np.int64(word != other))
        behind = opaque(np.int64(word > other))
        at += behind
        row += 1 - behind
    return row


@loop
def _merge(
    probing: _Encoded, length: int, held: _Encoded, build_length: int, before: Array, count: Array
) -> int:
    """Advance a cursor on each side. Returns the longest run of equal held keys that was met."""
    start = stop = longest = 0
    for row in range(length):
        if row == 0 or _compare(probing, row - 1, probing, row) != 0:
            start = stop
            while start < build_length and _compare(probing, row, held, start) > 0:
                start += 1
            stop = start
            while stop < build_length and _compare(probing, row, held, stop) == 0:
                stop += 1
            longest = max(longest, stop - start)
        before[row] = start
        count[row] = stop - start
    return longest
