"""Decode the levels of a flat column's pages, which tell the nulls, straight to Arrow's bitmap.

The bitmap is held as words, with one to spare. A set bit is a row that has a value.
"""

import numpy as np

from djoin.kernels.compiled import ZERO, Array, count_ones, empty, loop
from djoin.kernels.lanes import LANES, expand_lanes
from djoin.kernels.parquet.access import varint_at, word_at
from djoin.kernels.parquet.pages import LEVELS, NO_NULLS, PREFIXED, PRESENT, ROWS, START, STOP


def all_valid(rows: int) -> Array:
    """Return the bitmap of this many rows with no nulls."""
    valid = empty(rows // 64 + 2)
    valid.fill(-1)
    return valid


@loop
def read_levels(data: Array, pages: Array, valid: Array) -> int:
    """Clear the bit of each null, and return how many they are, or -1.

    This corrects each page's ``PRESENT``, and moves its ``START`` past the levels.
    """
    row = nulls = ZERO
    for number in range(len(pages)):
        page = pages[number]
        at, size = page[START], page[LEVELS]
        if size == PREFIXED:
            at, size = at + 4, word_at(data, at) & 0xFFFFFFFF
        if size != NO_NULLS:
            if at + size > page[STOP]:
                return -1
            found = _clear_nulls(data, at, at + size, valid, row, row + page[ROWS])
            if found < 0:
                return -1
            page[START], page[PRESENT], nulls = at + size, page[ROWS] - found, nulls + found
        row += page[ROWS]
    return nulls


@loop
def _clear_nulls(data: Array, at: int, stop: int, valid: Array, row: int, end: int) -> int:
    """Do so for the runs in ``data[at:stop]``, which are those of ``runs`` with codes of a bit."""
    nulls = ZERO
    while row < end:
        header, at = varint_at(data, at, stop)
        if not 1 < header < 2**32 or at >= stop:
            return -1
        is_packed, first = header & 1, data[np.uint64(at)]
        size, count = (header >> 1, (header >> 1) * 8) if is_packed else (1, header >> 1)
        count = min(count, end - row)
        if size > stop - at or (first > 1 and not is_packed):
            return -1
        for done in range(0, count if is_packed or not first else 0, 32):
            bits = ~word_at(data, at + (done >> 3)) if is_packed else -1
            bits &= (1 << min(32, count - done)) - 1
            word, shift = np.uint64((row + done) >> 6), (row + done) & 63
            valid[word] ^= bits << shift
            valid[word + np.uint64(1)] ^= bits >> 1 >> (63 - shift)
            nulls += count_ones(bits)
        at, row = at + size, row + count
    return nulls


@loop
def place_among_present(valid: Array, rows: Array, places: Array, own: Array) -> int:
    """Find where the values of some ascending rows lie among all that are present.

    Return how many of the rows have one. Clear the others' bits in ``own``, the rows' own bitmap.
    """
    count = word = before = ZERO
    for i in range(len(rows)):
        while word < rows[i] >> 6:
            word, before = word + 1, before + count_ones(valid[np.uint64(word)])
        bits, shift = valid[np.uint64(word)], rows[i] & 63
        places[np.uint64(count)] = before + count_ones(bits & ((1 << shift) - 1))
        own[np.uint64(i >> 6)] ^= (~bits >> shift & 1) << (i & 63)
        count += bits >> shift & 1
    return count


@loop
def spread(out: Array, first: int, present: int, rows: int, valid: Array) -> None:
    """Move the values at the start of some rows to those that are valid. A null gets zero."""
    source, row, step = first + present, first + rows, LANES // 2 if out.itemsize == 8 else LANES
    while row > first:
        if row & (step - 1) or row - first < step:
            row -= 1
            flag = valid[np.uint64(row >> 6)] >> (row & 63) & 1
            source -= flag
            out[np.uint64(row)] = out[np.uint64(source)] * flag
        else:
            row -= step
            bits = valid[np.uint64(row >> 6)] >> (row & 63) & ((1 << step) - 1)
            source -= count_ones(bits)
            _ = out[np.uint64(source)], out[np.uint64(row + step - 1)]  # For the bounds checks.
            expand_lanes(out, row, source, bits)
