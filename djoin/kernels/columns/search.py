"""Finds the rows of a text column that hold a substring, in one pass over all of their bytes."""

import numpy as np
import pyarrow as pa

from djoin.kernels.compiled import BLOCK, Array, count_ones, loop, read_only, text_buffers
from djoin.kernels.lanes import bytes_equal_to


def may_hold(column: pa.Array, substring: bytes) -> Array:
    """Return a flag for each row of large text. Every row that holds the substring has it set."""
    flags = np.zeros(len(column), bool)
    _flag_holders(*text_buffers(column), read_only(np.frombuffer(substring, np.uint8)), flags)
    return flags


@loop
def _flag_holders(offsets: Array, data: Array, wanted: Array, flags: Array) -> None:
    """Test a block of places at once by the substring's two ends, and then those that pass."""
    at, row, last = offsets[0], np.int64(0), len(wanted) - 1
    while at + last + BLOCK <= offsets[-1]:
        places = bytes_equal_to(data, at, wanted[0]) & bytes_equal_to(data, at + last, wanted[last])
        while places:
            start, same = at + count_ones(~places & (places - 1)), 1
            while same < last and data[np.uint64(start + same)] == wanted[np.uint64(same)]:
                same += 1
            if same >= last:
                while offsets[np.uint64(row + 1)] <= start:
                    row += 1
                flags[np.uint64(row)] = True
            places &= places - 1
        at += BLOCK
    for untested in range(row, len(flags)):
        flags[untested] |= offsets[untested + 1] > at
