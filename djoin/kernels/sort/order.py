"""Kernels on the order of normalized keys: checking it, sorting, searching, and the merge join.

Keys that are compared must come from one ``KeyEncoder``, which learnt them with ``ordered=True``.
The merge needs both sides sorted, with nulls last. It builds no table, holds only a few numbers per
probe row, spills nothing, and keeps the order of both sides.
"""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba.extending import overload

from djoin.kernels.compiled import Array, empty, loop, opaque
from djoin.kernels.keys.encoding import NormalizedKeys
from djoin.kernels.matches import Matches

# Normalized keys as compiled code takes them: an array of words, or offsets and bytes.
_Buffers: TypeAlias = Array | tuple[Array, Array]


def first_unsorted_row(keys: NormalizedKeys) -> int | None:
    """Return the first row that sorts before the previous row, or None if the keys are sorted."""
    length = _encoded_length(keys)
    ascending = keys.data is None and _smallest_step_sign(keys.values[:length]) >= 0
    row = 0 if ascending else _first_descent(_buffers(keys), length)
    if row > 0:
        return row
    if keys.valueless is not None and not keys.valueless[length:].all():
        return length + int(np.argmin(keys.valueless[length:]))
    return None


def sort_order(keys: NormalizedKeys) -> Array:
    """Return the row numbers that sort the keys, stably and with nulls last."""
    valid = None if keys.valueless is None else pa.array(~keys.valueless).buffers()[1]
    buffers = [valid, *(pa.py_buffer(b) for b in (keys.values, keys.data) if b is not None)]
    type_ = pa.int64() if keys.data is None else pa.large_binary()
    order: Array = pc.sort_indices(pa.Array.from_buffers(type_, len(keys), buffers)).to_numpy()
    return order.view(np.int64)


def count_not_above(keys: NormalizedKeys, boundaries: NormalizedKeys) -> Array:
    """Return, for each key, how many of the sorted boundaries are at or below it."""
    counts = empty(len(keys))
    _binary_search(_buffers(keys), _buffers(boundaries), _encoded_length(boundaries), counts)
    if keys.valueless is not None:
        counts[keys.valueless] = len(boundaries)
    return counts


def merge(probe: NormalizedKeys, build: NormalizedKeys) -> tuple[Matches, Array]:
    """Match two sorted sides by advancing a cursor along each.

    Also return how many build rows sort before each probe row. With that, an outer join can put the
    unmatched build rows where they belong in key order.
    """
    before = empty(len(probe))
    probe_end, build_end = _encoded_length(probe), _encoded_length(build)
    if probe.data is None and _smallest_step_sign(build.values[:build_end]) > 0:
        start = empty(len(probe))
        done = _merge_distinct(probe.values[:probe_end], build.values[:build_end], before, start)
        before[done:], start[done:] = build_end, -1
        return Matches(start, None, None, len(build)), before
    count = empty(len(probe))
    longest = _merge(_buffers(probe), probe_end, _buffers(build), build_end, before, count)
    before[probe_end:] = build_end
    count[probe_end:] = 0
    if probe.unmatchable is not None:
        count[probe.unmatchable] = 0
    start = before if count.all() else np.where(count > 0, before, -1)
    return Matches(start, count if longest > 1 else None, None, len(build)), before


def _encoded_length(keys: NormalizedKeys) -> int:
    """Return how many rows come before the first null that has no encoding."""
    return len(keys) if keys.valueless is None else int(np.argmax(keys.valueless))


def _buffers(keys: NormalizedKeys) -> _Buffers:
    return keys.values if keys.data is None else (keys.values, keys.data)


def _compare_words(keys: Any, row: int, others: Any, other_row: int) -> int:
    word, other_word = keys[np.uint64(row)], others[np.uint64(other_row)]
    return int(word > other_word) - int(word < other_word)


def _compare(keys: Any, row: int, others: Any, other_row: int) -> int:
    """Compare two keys. The result is negative, zero or positive, as in C's ``memcmp``.

    This body is for byte strings. Compiled code gets ``_compare_words`` instead for arrays of
    words.
    """
    offsets, data = keys
    other_offsets, other_data = others
    at, there = offsets[row], other_offsets[other_row]
    length, other_length = offsets[row + 1] - at, other_offsets[other_row + 1] - there
    for i in range(min(length, other_length)):
        difference = np.int64(data[np.uint64(at + i)]) - np.int64(other_data[np.uint64(there + i)])
        if difference:
            return int(difference)
    return int(length - other_length)


def _choose_compare(keys: Any, row: int, others: Any, other_row: int) -> Any:
    """Pick the body of ``_compare`` from its arguments' types, as Numba compiles a caller."""
    return _compare_words if hasattr(keys, "ndim") else _compare


overload(_compare, strict=False)(_choose_compare)


@loop
def _smallest_step_sign(words: Array) -> int:
    """Return -1 if the words ever fall, else 0 if one repeats, else 1.

    The loop has no early exit, so that it vectorises.
    """
    falls = repeats = 0
    for row in range(len(words) - 1):
        falls += words[row] > words[row + 1]
        repeats += words[row] == words[row + 1]
    return -1 if falls else int(not repeats)


@loop
def _first_descent(keys: _Buffers, length: int) -> int:
    """Return the first row whose key is below the previous row's, or 0 if there is none."""
    for row in range(1, length):
        if _compare(keys, row - 1, keys, row) > 0:
            return row
    return 0


@loop
def _binary_search(keys: _Buffers, boundaries: _Buffers, length: int, counts: Array) -> None:
    """Fill ``counts`` with how many of the first ``length`` boundaries are at or below each key."""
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
def _merge_distinct(probe: Array, build: Array, before: Array, start: Array) -> int:
    """Merge one-word keys, of which the build side repeats none, with no branch to mispredict.

    Fill ``before`` and ``start`` until either side runs out, and return how many probe rows are
    done.
    """
    row = at = 0
    while row < len(probe) and at < len(build):
        probe_word, build_word = probe[np.uint64(row)], build[np.uint64(at)]
        before[np.uint64(row)] = at
        start[np.uint64(row)] = at | -opaque(np.int64(probe_word != build_word))  # -1 if unequal.
        build_is_behind = opaque(np.int64(probe_word > build_word))
        at += build_is_behind
        row += 1 - build_is_behind
    return row


@loop
def _merge(
    probe: _Buffers, probe_end: int, build: _Buffers, build_end: int, before: Array, count: Array
) -> int:
    """Merge any keys. Return the most matches that one probe row has.

    Fill ``before`` and ``count`` with how many build rows are below, and equal to, each probe row.
    """
    start = stop = longest = 0
    for row in range(probe_end):
        if row == 0 or _compare(probe, row - 1, probe, row) != 0:
            start = stop
            while start < build_end and _compare(probe, row, build, start) > 0:
                start += 1
            stop = start
            while stop < build_end and _compare(probe, row, build, stop) == 0:
                stop += 1
            longest = max(longest, stop - start)
        before[row] = start
        count[row] = stop - start
    return longest
