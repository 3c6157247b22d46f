"""Find and copy the values of a column of text or bytes.

A plain value is its length in four bytes, and then its own. It is first decoded to a *span*: a word
with its offset in the buffer in the high half, and its length in the low half. Spans have a fixed
width, so dictionaries and nulls work as they do for numbers.
"""

import numpy as np

from djoin.kernels.compiled import BLOCK, ZERO, Array, loop
from djoin.kernels.parquet.access import copy, word_at
from djoin.kernels.parquet.pages import FORM, PLACED, PLAIN, PRESENT, ROWS, START, STOP

_LOW_HALF = 0xFFFFFFFF


@loop
def place_spans(data: Array, pages: Array, spans: Array) -> int:
    """Put the spans of each plain page's values at the start of its rows. Return 0, or -1."""
    row = 0
    for number in range(len(pages)):
        page = pages[number]
        if page[FORM] == PLAIN:
            at, stop = page[START], page[STOP]
            for i in range(row, row + page[PRESENT]):
                length = word_at(data, at) & _LOW_HALF
                spans[np.uint64(i)] = (at + 4) << 32 | length
                at += 4 + length
                if at > stop:
                    return -1
            page[FORM] = PLACED
        row += page[ROWS]
    return 0


@loop
def total_length(spans: Array) -> int:
    """Return the sum of the spans' lengths."""
    total = 0
    for i in range(len(spans)):
        total += spans[i] & _LOW_HALF
    return total


@loop
def copy_spans(data: Array, spans: Array, offsets: Array, text: Array) -> None:
    """Fill the two buffers of an Arrow array with the spans' values."""
    size = offsets[0] = ZERO
    for i in range(len(spans)):
        start, length = spans[i] >> 32, spans[i] & _LOW_HALF
        copy(text, size, data, start, BLOCK)
        if length > BLOCK:
            copy(text, size, data, start, length)
        size += length
        offsets[np.uint64(i + 1)] = size
