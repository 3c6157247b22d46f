"""Decode decimals, which are stored as integers, or as a fixed number of bytes, the highest first.

One of bytes is first decoded to its *end*: the offset in the buffer that follows it, or 0 for a
null. Ends are words, so dictionaries and nulls work as they do for numbers, and only the rows that
are wanted are then converted.
"""

import numpy as np

from djoin.kernels.compiled import Array, empty, loop, read_only, swap_bytes
from djoin.kernels.parquet.access import word_at
from djoin.kernels.parquet.pages import FORM, PLACED, PLAIN, PRESENT, ROWS, START, STOP


@loop
def place_ends(pages: Array, width: int, ends: Array) -> int:
    """Put the ends of each plain page's values at the start of its rows. Return 0, or -1."""
    row = 0
    for number in range(len(pages)):
        page = pages[number]
        if page[FORM] == PLAIN:
            if page[PRESENT] * width > page[STOP] - page[START]:
                return -1
            for i in range(page[PRESENT]):
                ends[np.uint64(row + i)] = page[START] + (i + 1) * width
            page[FORM] = PLACED
        row += page[ROWS]
    return 0


@loop
def read_decimals(data: Array, ends: Array, width: int, words: Array) -> None:
    """Fill ``words`` with the two of each value, of 1 to 16 bytes, as Arrow holds them."""
    for i in range(len(ends)):
        low = high = 0
        if ends[i] and width <= 8:
            low = swap_bytes(word_at(data, ends[i] - width)) >> (64 - 8 * width)
            high = low >> 63
        elif ends[i]:
            low = swap_bytes(word_at(data, ends[i] - 8))
            high = swap_bytes(word_at(data, ends[i] - width)) >> (128 - 8 * width)
        words[np.uint64(2 * i)], words[np.uint64(2 * i + 1)] = low, high


def widened(integers: Array) -> Array:
    """Return the two words of each decimal that is stored as an integer."""
    words = empty(2 * len(integers))
    _widen(read_only(integers), words)
    return words


@loop
def _widen(integers: Array, words: Array) -> None:
    for i in range(len(integers)):
        low = np.int64(integers[i])
        words[np.uint64(2 * i)], words[np.uint64(2 * i + 1)] = low, low >> 63
