"""Decode Parquet's hybrid of runs, which holds both nulls and dictionary codes.

A run starts with an integer whose lowest bit tells its kind. The other bits count either the
repeats of one code, or groups of eight codes that are packed into ``width`` bits each.
"""

import numpy as np

from djoin.kernels.compiled import Array, loop
from djoin.kernels.parquet.access import ZERO, varint_at, word_at


@loop
def look_up_runs(data: Array, at: int, stop: int, width: int, table: Array, out: Array) -> bool:
    """Fill ``out`` with the table's entries for the codes in ``data[at:stop]``.

    Return False if the codes are too few, or one isn't in the table.
    """
    if width > 32:
        return False
    done = ZERO
    while done < len(out):
        header, at = varint_at(data, at, stop)
        if not 1 < header < 2**32:
            return False
        if header & 1:
            # A writer may leave out the part of the last run that holds no values.
            count = min((header >> 1) * 8, len(out) - done)
            if count * width > (stop - at) * 8:
                return False
            if not _look_up_packed(data, at, width, table, out, done, count):
                return False
            at += (header >> 1) * width
        else:
            count, size = min(header >> 1, len(out) - done), (width + 7) >> 3
            code = word_at(data, at) & ((1 << 8 * size) - 1)
            at += size
            if at > stop or code >= len(table):
                return False
            value = table[np.uint64(code)]
            for i in range(done, done + count):
                out[np.uint64(i)] = value
        done += count
    return True


@loop
def _look_up_packed(
    data: Array, at: int, width: int, table: Array, out: Array, done: int, count: int
) -> bool:
    mask, end = (1 << width) - 1, done + count
    bit = at * 8
    # Four codes of up to 14 bits fit in a word, wherever in its first byte they start.
    while width <= 14 and done + 4 <= end:
        word = word_at(data, bit >> 3) >> (bit & 7)
        for i in range(4):
            if word & mask >= len(table):
                return False
            out[np.uint64(done + i)] = table[np.uint64(word & mask)]
            word >>= width
        bit, done = bit + 4 * width, done + 4
    for i in range(done, end):
        code = word_at(data, bit >> 3) >> (bit & 7) & mask
        if code >= len(table):
            return False
        out[np.uint64(i)] = table[np.uint64(code)]
        bit += width
    return True
