"""Decode the nulls and the fixed-width values of a column chunk's data pages.

The pages are described by a table with a row for each. A page is ``data[START:STOP]``, and has
``ROWS`` rows, of which ``PRESENT`` aren't null. It starts with ``LEVELS`` bytes of definition
levels, which tell the nulls, and the rest holds the values that are present, in its ``FORM``.
"""

import numpy as np

from djoin.kernels.compiled import ZERO, Array, loop
from djoin.kernels.parquet.access import copy, word_at
from djoin.kernels.parquet.runs import look_up_packed, look_up_runs

START, STOP, ROWS, PRESENT, LEVELS, FORM = range(6)
PREFIXED = -1  # As LEVELS: the page's first four bytes give their length.
NO_NULLS = -2  # As LEVELS: the page starts with its values.

# The forms: values one after another, dictionary codes, booleans in runs, and values that are in
# the output already.
PLAIN, CODED, RUNS, PLACED = range(4)

FLAGS = np.arange(2, dtype=np.uint8)  # The table in which levels and booleans are looked up.
_BIT = ZERO + 1


@loop
def read_levels(data: Array, pages: Array, flags: Array, valid: Array) -> int:
    """Set ``valid`` to 0 for each null and 1 for each value. Return how many are null, or -1.

    This corrects each page's ``PRESENT``, and moves its ``START`` past the levels.
    """
    row = nulls = 0
    for number in range(len(pages)):
        page = pages[number]
        at, size, part = page[START], page[LEVELS], valid[row : row + page[ROWS]]
        row += page[ROWS]
        if size == NO_NULLS:
            for i in range(len(part)):
                part[i] = 1
            continue
        if size == PREFIXED:
            at, size = at + 4, word_at(data, at) & 0xFFFFFFFF
        if at + size > page[STOP] or not look_up_runs(data, at, at + size, _BIT, flags, part):
            return -1
        present = 0
        for i in range(len(part)):
            present = np.int32(present + part[i])  # type: ignore[assignment]
        page[START], page[PRESENT] = at + size, present
        nulls += len(part) - present
    return nulls


@loop
def read_values(data: Array, pages: Array, dictionary: Array, valid: Array, out: Array) -> int:
    """Fill ``out`` with each row's value, and with zero for a null. Return 0, or -1."""
    row = ZERO
    for number in range(len(pages)):
        page = pages[number]
        at, stop, present = page[START], page[STOP], page[PRESENT]
        if present and page[FORM] == PLAIN:
            if present * out.itemsize > stop - at:
                return -1
            copy(out, row, data, at, present * out.itemsize)
        elif present and page[FORM] == CODED:
            width, part = np.int64(data[np.uint64(at)]), out[row : row + present]
            if not look_up_runs(data, at + 1, stop, width, dictionary, part):  # type: ignore[arg-type]
                return -1
        elif page[FORM] == RUNS:
            return -1
        if present < page[ROWS]:
            _spread(out, row, present, page[ROWS], valid)
        row += page[ROWS]
    return 0


@loop
def read_booleans(data: Array, pages: Array, flags: Array, valid: Array, out: Array) -> int:
    """Do as ``read_values`` does for booleans, with a byte of ``out`` for each."""
    row = ZERO
    for number in range(len(pages)):
        page = pages[number]
        at, stop, present = page[START], page[STOP], page[PRESENT]
        if present and page[FORM] == PLAIN:
            if present > (stop - at) * 8:
                return -1
            look_up_packed(data, at, _BIT, flags, out[row : row + present])
        elif present:
            end, part = at + 4 + (word_at(data, at) & 0xFFFFFFFF), out[row : row + present]
            if page[FORM] != RUNS or end > stop:
                return -1
            if not look_up_runs(data, at + 4, end, _BIT, flags, part):
                return -1
        if present < page[ROWS]:
            _spread(out, row, present, page[ROWS], valid)
        row += page[ROWS]
    return 0


@loop
def _spread(out: Array, first: int, present: int, rows: int, valid: Array) -> None:
    """Move the values at the start of a page's rows to the rows that are valid."""
    source = first + present
    for row in range(first + rows - 1, first - 1, -1):
        flag = valid[np.uint64(row)]
        source -= flag
        out[np.uint64(row)] = out[np.uint64(source)] * flag
