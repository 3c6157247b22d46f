"""Decode Parquet's hybrid of runs, which holds both booleans and dictionary codes.

A run starts with an integer whose lowest bit tells its kind. The other bits count either the
repeats of one code, or groups of eight codes that are packed into ``width`` bits each.
"""

import numpy as np

from djoin.kernels.compiled import ZERO, Array, loop, never_inline, subroutine
from djoin.kernels.parquet.access import varint_at, word_at

_SHORT_RUN = 32  # Filling so many items costs less than mispredicting where a loop ends.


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
            # A writer may leave out the part of the last group that holds no values.
            count = min((header >> 1) * 8, len(out) - done)
            if max(count, (header >> 1) * 8 - 7) * width > (stop - at) * 8:
                return False
            if not look_up_packed(data, at, width, table, out[done : done + count]):
                return False
            at += (header >> 1) * width
        else:
            count, size = min(header >> 1, len(out) - done), (width + 7) >> 3
            code = word_at(data, at) & ((1 << 8 * size) - 1)
            at += size
            if at > stop or code >= len(table):
                return False
            value = table[np.uint64(code)]
            if count <= _SHORT_RUN <= len(out) - done:  # The next run overwrites the excess.
                for i in range(_SHORT_RUN):
                    out[np.uint64(done + i)] = value
            else:
                for i in range(done, done + count):
                    out[np.uint64(i)] = value
        done += count
    return True


@loop
def pick_from_runs(
    data: Array, at: int, stop: int, width: int, table: Array, rows: Array, row: int, out: Array
) -> bool:
    """Do as ``look_up_runs`` does, but for some ascending rows. The first code is ``row``'s."""
    if width > 32:
        return False
    done, mask = ZERO, (1 << width) - 1
    while done < len(rows):
        header, at = varint_at(data, at, stop)
        if not 1 < header < 2**32:
            return False
        # A repeated code is read as a packed one that takes no bits, but fills whole bytes.
        is_packed, whole = header & 1, (width + 7) >> 3
        count, step = ((header >> 1) * 8, width) if is_packed else (header >> 1, 0)
        bits, own_mask = (width, mask) if is_packed else (8 * whole, (1 << 8 * whole) - 1)
        while done < len(rows) and rows[np.uint64(done)] < row + count:
            bit = at * 8 + (rows[np.uint64(done)] - row) * step
            if bit + bits > stop * 8:
                return False
            code = word_at(data, bit >> 3) >> (bit & 7) & own_mask
            if code >= len(table):
                return False
            out[np.uint64(done)] = table[np.uint64(code)]
            done += 1
        at, row = at + ((header >> 1) * width if is_packed else whole), row + count
    return True


@subroutine
def look_up_packed(data: Array, at: int, width: int, table: Array, out: Array) -> bool:
    """Fill ``out`` from packed codes, which the caller knows to lie within ``data``."""
    never_inline()  # Inlined, the loop would run out of registers.
    mask, entries = (1 << width) - 1, np.uint64(len(table))
    # Half a group of codes of up to 16 bits fits in a word.
    whole = len(out) & -8 if width <= 16 else 0
    for first in range(0, whole, 8):
        for half in range(2):
            word = word_at(data, at + half * (width >> 1)) >> half * 4 * (width & 1)
            for i in range(4):
                code = np.uint64(word & mask)
                if code >= entries:
                    return False
                out[np.uint64(first + 4 * half + i)] = table[code]
                word >>= width
        at += width
    bit = at * 8
    for i in range(whole, len(out)):
        code = np.uint64(word_at(data, bit >> 3) >> (bit & 7) & mask)
        if code >= entries:
            return False
        out[np.uint64(i)] = table[code]
        bit += width
    return True
