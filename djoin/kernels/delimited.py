"""Two passes over CSV bytes that Arrow's parser doesn't offer: trimming, and finding rows.

A quote opens a field only at the field's start, after any blanks. Elsewhere it is text.
"""

import numpy as np

from djoin.kernels.compiled import Array, empty, kernel

_QUOTE, _LF, _CR, _SPACE, _TAB = b'"\n\r \t'


def tidy(data: bytes, separator: int) -> Array | None:
    """The rows without blanks around fields and without empty rows. None if a quote stays open."""
    out = empty(len(data) + 1, np.uint8)
    size = _tidy(np.frombuffer(data, np.uint8), separator, out)
    return None if size < 0 else out[:size]


def first_row_start(data: bytes, separator: int, width: int) -> int | None:
    """Where a row seems to start in bytes from the middle of a file.

    This is a guess, since a line break may be inside quotes. The reader of the block before
    proves it, by ending outside quotes.
    """
    view = np.frombuffer(data, np.uint8)
    breaks = np.flatnonzero(view == _LF) + 1
    for wary in (True, False):
        start = _first_fitting(view, breaks, separator, width, wary)
        if start >= 0:
            return start
    return None


@kernel
def _closing_quote(data: Array, at: int) -> int:
    """The position of the quote that closes the one at ``at``, or the end of the data."""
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
    at = size = row = field = kept = 0  # ``kept`` is where the field ends once trimmed.
    filled = False
    while at <= len(data):
        byte = data[at] if at < len(data) else _LF
        if byte == separator or byte == _LF or byte == _CR:  # noqa: SIM109
            out[kept] = separator if byte == separator else _LF
            size = kept + 1
            if byte != separator:
                size = row = size if filled else row
                filled = False
            field = kept = size
        elif byte == _QUOTE and size == field:
            close = _closing_quote(data, at)
            if close == len(data):
                return -1
            filled |= close > at + 1
            for source in range(at, close + 1):
                out[size] = data[source]
                size += 1
            kept, at = size, close
        elif byte != _SPACE and byte != _TAB:
            out[size] = byte
            size += 1
            kept, filled = size, True
        elif size > field:
            out[size] = byte
            size += 1
        at += 1
    return size


@kernel
def _first_fitting(data: Array, starts: Array, separator: int, width: int, wary: bool) -> int:
    for start in starts:
        if _rows_fit(data, start, separator, width, wary):
            return int(start)
    return -1


@kernel
def _rows_fit(data: Array, at: int, separator: int, width: int, wary: bool) -> bool:
    """Whether each whole row from ``at`` on has ``width`` fields and, if wary, no stray quote."""
    fields, opening, filled = 1, True, False
    while at < len(data):
        byte = data[at]
        if byte == separator:
            fields, opening = fields + 1, True
        elif byte == _LF or byte == _CR:  # noqa: SIM109
            if filled and fields != width:
                return False
            fields, opening, filled = 1, True, False
        elif byte != _SPACE and byte != _TAB:
            if byte == _QUOTE and opening:
                at = _closing_quote(data, at)
            elif byte == _QUOTE and wary:
                return False
            opening, filled = False, True
        at += 1
    return True
