"""Two scans of CSV bytes that Arrow's parser doesn't offer: trimming, and finding a row's start.

In both, a quote opens a quoted field only at the field's start, after any blanks (spaces and tabs).
Anywhere else it is ordinary text.
"""

import numpy as np

from djoin.kernels.compiled import Array, empty, kernel

_QUOTE, _LF, _CR, _SPACE, _TAB = b'"\n\r \t'


def tidy(data: bytes, separator: int) -> Array | None:
    """Return CSV bytes without the blanks around fields, and without rows that have no value.

    Every row of the result ends in a line feed. The result is None if a quote is never closed.
    """
    out = empty(len(data) + 1, np.uint8)
    size = _tidy(np.frombuffer(data, np.uint8), separator, out)
    return None if size < 0 else out[:size]


def first_row_start(data: bytes, separator: int, width: int) -> int | None:
    """Guess where the first whole row starts, in bytes from the middle of a file.

    A line break may be inside quotes, so this picks the first one after which every row has
    ``width`` fields, preferring one that leaves no stray quote. It returns None if there is none.
    The task that reads the previous block proves the guess right by ending outside quotes.
    """
    view = np.frombuffer(data, np.uint8)
    line_starts = np.flatnonzero(view == _LF) + 1
    for strict in (True, False):
        start = _first_consistent_start(view, line_starts, separator, width, strict)
        if start >= 0:
            return start
    return None


@kernel
def _closing_quote(data: Array, at: int) -> int:
    """Return the position of the quote that closes the one at ``at``, or ``len(data)``."""
    at += 1
    while at < len(data):
        if data[at] == _QUOTE:
            if at + 1 == len(data) or data[at + 1] != _QUOTE:
                return at
            at += 1
        at += 1
    return len(data)


@kernel
def _tidy(data: Array, separator: int, out: Array) -> int:
    # ``at`` is a position in ``data``, and the rest in ``out``. ``field_end`` omits final blanks.
    """Write the trimmed rows to ``out``. Return their size, or -1 if a quote is never closed."""
    at = size = row_start = field_start = field_end = 0
    has_value = False  # Whether any field of this row is not empty.
    while at <= len(data):
        byte = data[at] if at < len(data) else _LF
        if byte == separator or byte == _LF or byte == _CR:  # noqa: SIM109
            out[field_end] = separator if byte == separator else _LF
            size = field_end + 1
            if byte != separator:
                size = row_start = size if has_value else row_start
                has_value = False
            field_start = field_end = size
        elif byte == _QUOTE and size == field_start:
            close = _closing_quote(data, at)
            if close == len(data):
                return -1
            has_value |= close > at + 1
            for source in range(at, close + 1):
                out[size] = data[source]
                size += 1
            field_end, at = size, close
        elif byte != _SPACE and byte != _TAB:
            out[size] = byte
            size += 1
            field_end, has_value = size, True
        elif size > field_start:
            out[size] = byte
            size += 1
        at += 1
    return size


@kernel
def _first_consistent_start(
    data: Array, starts: Array, separator: int, width: int, strict: bool
) -> int:
    """Return the first of ``starts`` from which the rows are consistent, or -1."""
    for start in starts:
        if _rows_are_consistent(data, start, separator, width, strict):
            return int(start)
    return -1


@kernel
def _rows_are_consistent(data: Array, at: int, separator: int, width: int, strict: bool) -> bool:
    """Return whether every whole, non-empty row from ``at`` on has ``width`` fields.

    If ``strict``, a stray quote, which is one that doesn't open a field, also makes the answer
    False.
    """
    fields, at_field_start, has_value = 1, True, False
    while at < len(data):
        byte = data[at]
        if byte == separator:
            fields, at_field_start = fields + 1, True
        elif byte == _LF or byte == _CR:  # noqa: SIM109
            if has_value and fields != width:
                return False
            fields, at_field_start, has_value = 1, True, False
        elif byte != _SPACE and byte != _TAB:
            if byte == _QUOTE and at_field_start:
                at = _closing_quote(data, at)
            elif byte == _QUOTE and strict:
                return False
            at_field_start, has_value = False, True
        at += 1
    return True
