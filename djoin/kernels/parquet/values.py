"""Decode the booleans and the fixed-width values of the data pages in a table of ``pages``."""

import numpy as np

from djoin.kernels.compiled import ZERO, Array, loop
from djoin.kernels.parquet.access import copy, word_at
from djoin.kernels.parquet.nulls import spread
from djoin.kernels.parquet.pages import (
    CODED,
    ENTRIES,
    FIRST_ENTRY,
    FORM,
    PLAIN,
    PRESENT,
    ROWS,
    RUNS,
    START,
    STOP,
)
from djoin.kernels.parquet.runs import look_up_packed, look_up_runs, pick_from_runs

FLAGS = np.arange(2, dtype=np.uint8)  # The table in which booleans are looked up.
_BIT = ZERO + 1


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
            entries = dictionary[page[FIRST_ENTRY] : page[FIRST_ENTRY] + page[ENTRIES]]
            if not look_up_runs(data, at + 1, stop, width, entries, part):  # type: ignore[arg-type]
                return -1
        elif page[FORM] == RUNS:
            return -1
        if present < page[ROWS]:
            spread(out, row, present, page[ROWS], valid)
        row += page[ROWS]
    return 0


@loop
def pick_values(data: Array, pages: Array, dictionary: Array, places: Array, out: Array) -> int:
    """Fill ``out`` from some ascending places among the present values. Return 0, or -1."""
    first = done = ZERO
    for number in range(len(pages)):
        page, end = pages[number], done
        at, stop = page[START], page[STOP]
        while end < len(places) and places[np.uint64(end)] < first + page[PRESENT]:
            end += 1
        own, part = places[done:end], out[done:end]
        if page[FORM] == PLAIN and page[PRESENT] * out.itemsize <= stop - at:
            for i in range(len(own)):
                part[i] = word_at(data, at + (own[i] - first) * out.itemsize)
        elif page[FORM] == CODED and at < stop:
            width = np.int64(data[np.uint64(at)])
            entries = dictionary[page[FIRST_ENTRY] : page[FIRST_ENTRY] + page[ENTRIES]]
            if not pick_from_runs(data, at + 1, stop, width, entries, own, first, part):  # type: ignore[arg-type]
                return -1
        elif len(own):
            return -1
        first, done = first + page[PRESENT], end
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
            spread(out, row, present, page[ROWS], valid)
        row += page[ROWS]
    return 0
