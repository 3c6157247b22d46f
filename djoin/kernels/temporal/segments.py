"""A stable sort of words by group, and within each of many segments.

It is a radix sort from the most significant digit, where a digit is as wide as a segment's range
and length call for. Evenly spread words take one pass, and no words take more than 16.
"""

import numpy as np

from djoin.kernels.columns.gather import gather_numbers
from djoin.kernels.compiled import Array, empty, loop, read_only, subroutine

_FEW = 24  # So many words are sorted by insertion.
_MOST_BITS = 11  # More buckets than this has would not stay in the cache.
# The buckets that may wait. A digit has at least 4 bits, and the widest ones leave the most.
_MOST_WAITING = 7 << _MOST_BITS


def sort_by_group(ids: Array, count: int, words: Array) -> tuple[Array, Array, Array]:
    """Return the rows in order of group and word, their words, and the edges of ``count`` groups.

    One word holds a row's group and as many of its own leading bits as fit. Sorting by that stays
    in the cache, whereas sending rows straight to very many groups doesn't.
    """
    low, high = (int(words.min()), int(words.max())) if len(words) else (0, 0)
    width = 63 - max(0, count - 1).bit_length()
    dropped = max(0, (high - low).bit_length() - width)
    width = min(width, (high - low).bit_length())
    packed, rows = empty(len(words)), empty(len(words))
    _pack(read_only(ids), read_only(words), low, dropped, width, packed, rows)
    sort_segments(packed, rows, np.array([0, len(words)]))
    edges = np.append(packed.searchsorted(np.arange(count) << width), len(words))
    if dropped:
        sort_segments(packed := gather_numbers(words, rows), rows, edges)
    else:
        packed &= (1 << width) - 1
        packed += low
    return rows, packed, edges


def sort_segments(words: Array, rows: Array, edges: Array) -> None:
    """Sort the words between each two neighbouring ``edges`` in place, and ``rows`` with them."""
    longest = int(np.diff(edges).max(initial=0))
    scratch = empty(longest), empty(longest), empty((1 << _MOST_BITS) + 1), empty(2 * _MOST_WAITING)
    _sort(words, rows, read_only(edges), *scratch)


@loop
def _pack(
    ids: Array, words: Array, low: int, dropped: int, width: int, packed: Array, rows: Array
) -> None:
    for row in range(len(ids)):
        leading = (np.uint64(words[row]) - np.uint64(low)) >> np.uint64(dropped)
        packed[row], rows[row] = ids[row] << width | np.int64(leading), row


@subroutine
def _sort(
    words: Array,
    rows: Array,
    edges: Array,
    old_words: Array,
    old_rows: Array,
    ends: Array,
    waiting: Array,
) -> None:
    for segment in range(len(edges) - 1):
        waiting[0], waiting[1], top = edges[segment], edges[segment + 1], 2
        while top:
            top -= 2
            start, stop = waiting[top], waiting[top + 1]
            if stop - start <= _FEW:
                continue
            count = _distribute(words, rows, start, stop, old_words, old_rows, ends)
            for bucket in range(count):
                if ends[bucket] - start > _FEW:
                    waiting[top], waiting[top + 1], top = start, ends[bucket], top + 2
                start = ends[bucket]
        _insert(words, rows, edges[segment], edges[segment + 1])  # No word is far from its place.


@subroutine
def _distribute(
    words: Array, rows: Array, start: int, stop: int, old_words: Array, old_rows: Array, ends: Array
) -> int:
    """Order a range by its first digit. Return the number of buckets, and put their ``ends``.

    A range that is sorted already has none.
    """
    low, high, falls = words[start], words[start], 0
    for at in range(start + 1, stop):
        word = words[np.uint64(at)]
        low, high, falls = min(low, word), max(high, word), falls + (word < high)
    if not falls:
        return 0
    span, shift = np.uint64(high) - np.uint64(low), np.uint64(0)
    while span >> shift >= np.uint64(min(2 * (stop - start), 1 << _MOST_BITS)):
        shift += np.uint64(1)
    count = np.int64(span >> shift) + 1
    for bucket in range(count):
        ends[bucket] = 0
    for i in range(stop - start):
        word = words[np.uint64(start + i)]
        old_words[np.uint64(i)], old_rows[np.uint64(i)] = word, rows[np.uint64(start + i)]
        ends[(np.uint64(word) - np.uint64(low)) >> shift] += 1
    place = start
    for bucket in range(count):
        ends[bucket], place = place, place + ends[bucket]
    for i in range(stop - start):
        word = old_words[np.uint64(i)]
        digit = (np.uint64(word) - np.uint64(low)) >> shift
        to = np.uint64(ends[digit])
        words[to], rows[to] = word, old_rows[np.uint64(i)]
        ends[digit] += 1
    return int(count)


@loop
def _insert(words: Array, rows: Array, start: int, stop: int) -> None:
    for i in range(start + 1, stop):
        word, row, at = words[np.uint64(i)], rows[np.uint64(i)], i
        while at > start and words[np.uint64(at - 1)] > word:
            words[np.uint64(at)] = words[np.uint64(at - 1)]
            rows[np.uint64(at)] = rows[np.uint64(at - 1)]
            at -= 1
        words[np.uint64(at)], rows[np.uint64(at)] = word, row
