"""The scans of CSV bytes that Arrow's parser doesn't offer: checking rows, and finding their start.

Arrow accepts any quotes, and can't trim fields or say where a row is. So ``tidy`` first checks the
rows, and rewrites every dialect in one *tidy form*: commas between the fields, a line feed after
each row, no quotes, and a backslash before any comma, line break or backslash that is text.

A quote opens a quoted field only at the field's start, and the field must end where it closes.
Anywhere else a quote is ordinary text.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from djoin.kernels.compiled import ZERO, Array, empty, loop, never_inline, subroutine

_LF, _CR, _COMMA, _BACKSLASH, _N = b"\n\r,\\N"
# What a byte means. A reserved one is text that the tidy form must escape. All from _SEPARATOR on
# end a field.
_PLAIN, _RESERVED, _COMMENT, _BLANK, _QUOTE, _ESCAPE, _SEPARATOR, _BREAK = range(8)
_FINE, _UNCLOSED, _TEXT_AFTER_QUOTE, _RAGGED, _SWALLOWED = range(5)


class Fault(IntEnum):
    """What is wrong with a row."""

    NONE = _FINE
    UNCLOSED = _UNCLOSED
    TEXT_AFTER_QUOTE = _TEXT_AFTER_QUOTE
    RAGGED = _RAGGED
    SWALLOWED = _SWALLOWED  # Its quotes span lines that would each be a whole row without them.


@dataclass(frozen=True)
class Syntax:
    """The characters that have a meaning in a delimited file, each one ASCII."""

    separator: str
    quote: str | None = '"'
    escape: str | None = None
    comment: str | None = None
    trim: bool = True

    @cached_property
    def meanings(self) -> bytes:
        """The meaning of each of the 256 bytes."""
        table = bytearray(256)
        for characters, meaning in (
            (",\\", _RESERVED),
            (" \t", _BLANK),
            (self.comment, _COMMENT),
            (self.escape, _ESCAPE),
            (self.quote, _QUOTE),
            (self.separator, _SEPARATOR),
            ("\r\n", _BREAK),
        ):
            for character in characters or "":
                table[ord(character)] = meaning
        return bytes(table)


class Tidied(NamedTuple):
    """Rows in the tidy form, and the fault that was found in them, if any."""

    rows: Array  # All of them if the fault is NONE or SWALLOWED, and else those before it.
    fault: Fault
    at: int  # The offset in the input of the row that has the fault.
    quoted: int  # The number of rows that have a quoted field and no fault.


def tidy(data: bytes, syntax: Syntax, width: int, doubted_breaks: int = 0) -> Tidied:
    """Check that each row has ``width`` fields, and rewrite it. Drop comments and blank rows.

    An unquoted ``\\N`` becomes an empty field. Only a row with at least ``doubted_breaks`` quoted
    line breaks can be ``SWALLOWED``, and none if that is 0.
    """
    out = _room_for(data)
    size, fault, at, quoted = _tidy(
        _view(data), _view(syntax.meanings), syntax.trim, width, doubted_breaks, out
    )
    return Tidied(out[:size], Fault(fault), at, quoted)


def row_at(data: bytes, at: int, syntax: Syntax) -> tuple[list[str] | None, int]:
    """Return the fields of the row that starts at an offset, and the offset just past that row.

    A comment has no fields, and a row with a faulty quote has None.
    """
    out = _room_for(memoryview(data)[at:])
    fault, end, size, fields, *_ = _row(_view(data), at, _view(syntax.meanings), True, out, 0)
    if fault:
        return None, at
    if not fields:
        return [], end
    # Decoded text has no surrogate, so two of those can stand in for what is escaped.
    text = out[: size - 1].tobytes().decode(errors="replace")
    text = text.replace("\\\\", "\ud800").replace("\\,", "\ud801").replace("\\", "")
    return [x.replace("\ud800", "\\").replace("\ud801", ",") for x in text.split(",")], end


def first_row_start(data: bytes, syntax: Syntax, width: int) -> int | None:
    """Guess where the first whole row starts, in bytes from the middle of a file.

    A line break may be inside quotes, so this picks the first one after which every row has
    ``width`` fields, preferring one that leaves no stray quote. It returns None if there is none.
    The task that reads the previous block proves the guess right by ending outside quotes.
    """
    view, meanings, out = _view(data), _view(syntax.meanings), _room_for(data)
    for strict in (True, False):
        tried = np.zeros(len(data) + 1, np.bool_)
        start = _first_consistent_start(view, meanings, syntax.trim, width, strict, tried, out)
        if start >= 0:
            return start
    return None


def _view(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)


def _room_for(data: bytes | memoryview) -> Array:
    """Return a buffer that holds the tidy form even if every byte needs an escape."""
    return empty(2 * len(data) + 1, np.uint8)


@loop
def _meaning(data: Array, at: int, meanings: Array) -> int:
    """Return what the byte at an offset means. The end of the data is a line break."""
    return int(meanings[data[np.uint64(at)]]) if at < len(data) else _BREAK


@loop
def _put(byte: int, out: Array, size: int) -> int:
    """Append a byte of text in the tidy form, and return the new size."""
    if byte == _COMMA or byte == _BACKSLASH or byte == _LF or byte == _CR:  # noqa: SIM109
        out[size] = _BACKSLASH
        size += 1
    out[size] = byte
    return size + 1


@loop
def _escapes(data: Array, at: int, meanings: Array) -> bool:
    """Return whether the escape at an offset stands before a byte that would mean something."""
    return at + 1 < len(data) and _meaning(data, at + 1, meanings) >= _QUOTE


@loop
def _quoted(data: Array, at: int, meanings: Array, out: Array, size: int) -> tuple[int, int, int]:
    """Copy the text that follows an opening quote.

    Return the offset past the closing quote (-1 for none), the new size, and the line breaks seen.
    """
    breaks = 0
    while at < len(data):
        byte = data[np.uint64(at)]
        meaning = meanings[byte]
        if meaning == _PLAIN:
            out[np.uint64(size)] = byte
            at, size = at + 1, size + 1
            continue
        if meaning == _QUOTE:
            at += 1
            if _meaning(data, at, meanings) != _QUOTE:
                return at, size, breaks
        elif meaning == _ESCAPE and _escapes(data, at, meanings):
            at += 1
        elif meaning == _BREAK and not (byte == _LF and data[at - 1] == _CR):
            breaks += 1
        at, size = at + 1, _put(data[at], out, size)
    return -1, size, breaks


@loop
def _unquoted(
    data: Array, at: int, meanings: Array, trim: bool, out: Array, size: int
) -> tuple[int, int, bool]:
    """Copy an unquoted field. Return its end, the new size, and whether it holds a stray quote.

    The end is -1 if the data stops after an escaped line break, and so within the row.
    """
    kept, stray = size, False  # ``kept`` leaves out final blanks.
    while at < len(data):
        byte = data[np.uint64(at)]
        meaning = meanings[byte]
        if meaning == _PLAIN:
            out[np.uint64(size)] = byte
            at, size = at + 1, size + 1
            kept = size
            continue
        if meaning >= _SEPARATOR:
            break
        if meaning == _ESCAPE and _escapes(data, at, meanings):
            at += 1
            if at + 1 == len(data) and meanings[data[at]] == _BREAK:
                return -1, size, stray
        stray |= meaning == _QUOTE
        at, size = at + 1, _put(data[at], out, size)
        if meaning != _BLANK or not trim:
            kept = size
    return at, kept, stray


@subroutine
def _row(
    data: Array, at: int, meanings: Array, trim: bool, out: Array, size: int
) -> tuple[int, int, int, int, bool, int, bool]:
    """Copy one row in the tidy form.

    Return its fault, the offset past it, the new size, its number of fields, whether any has a
    value, its quoted line breaks (-1 if it has no quoted field), and whether it has a stray quote.
    """
    never_inline()  # Each caller would take a second longer to compile.
    fields, filled, breaks, strays = 0, False, -1, False
    if _meaning(data, at, meanings) == _COMMENT:
        while _meaning(data, at, meanings) != _BREAK:
            at += 1
    else:
        while True:
            while trim and _meaning(data, at, meanings) == _BLANK:
                at += 1
            first, start = at, size
            if _meaning(data, at, meanings) == _QUOTE:
                at, size, found = _quoted(data, at + 1, meanings, out, size)
                breaks = max(breaks, 0) + found
                while at >= 0 and _meaning(data, at, meanings) == _BLANK:
                    at += 1
            else:
                at, size, stray = _unquoted(data, at, meanings, trim, out, size)
                strays |= stray
            if at < 0:
                return _UNCLOSED, at, size, 0, False, 0, False
            meaning = _meaning(data, at, meanings)
            if meaning < _SEPARATOR:
                return _TEXT_AFTER_QUOTE, at, size, 0, False, 0, False
            fields, filled = fields + 1, filled | (size > start)
            if size == start + 3 and data[first] == _BACKSLASH and data[first + 1] == _N:
                size = start
            out[np.uint64(size)] = _COMMA if meaning == _SEPARATOR else _LF
            size += 1
            if meaning == _BREAK:
                break
            at += 1
    if at + 1 < len(data) and data[at] == _CR and data[at + 1] == _LF:
        at += 1
    return _FINE, min(at + 1, len(data)), size, fields, filled, breaks, strays


@loop
def _lines_are_rows(data: Array, at: int, end: int, meanings: Array, width: int) -> bool:
    """Return whether each line in a range has ``width`` fields if quotes are taken for text."""
    fields, filled = 1, False
    for position in range(at, end + 1):
        meaning = meanings[data[position]] if position < end else _BREAK
        if meaning == _BREAK:
            if filled and fields != width:
                return False
            fields, filled = 1, False
        elif meaning == _SEPARATOR:
            fields += 1
        elif meaning != _BLANK:
            filled = True
    return True


@loop
def _tidy(
    data: Array, meanings: Array, trim: bool, width: int, doubted_breaks: int, out: Array
) -> tuple[int, int, int, int]:
    at = size = quoted = ZERO
    swallowed = -1
    while at < len(data):
        fault, end, new_size, fields, filled, breaks, _ = _row(data, at, meanings, trim, out, size)
        # In a file of one column, a line of separators is no blank row, and may be a value.
        if fault or ((filled or width == 1 < fields) and fields != width):
            return size, fault if fault else _RAGGED, at, quoted
        if 0 < doubted_breaks <= breaks and _lines_are_rows(data, at, end, meanings, width):
            swallowed = at if swallowed < 0 else swallowed
        elif breaks >= 0:
            quoted += 1
        # A row of nulls is written with a "", which a blank line or a spreadsheet's ,,, lacks.
        if filled or (breaks >= 0 and fields == width):
            size = new_size
        at = end
    return size, _FINE if swallowed < 0 else _SWALLOWED, swallowed, quoted


@loop
def _first_consistent_start(
    data: Array, meanings: Array, trim: bool, width: int, strict: bool, tried: Array, out: Array
) -> int:
    """Return the first line's start from which all whole rows have ``width`` fields, or -1.

    If ``strict``, they must have no stray quote either. ``tried`` marks the rows that have led to a
    misfit, so that none is scanned twice.
    """
    for start in range(2, len(data) + 1):
        if data[start - 1] != _LF or meanings[data[start - 2]] == _ESCAPE:
            continue
        at = start
        while not tried[at]:
            tried[at] = True
            fault, at, _, fields, filled, _, stray = _row(data, at, meanings, trim, out, ZERO)
            if fault == _UNCLOSED or at == len(data):  # The data ends within this row.
                return start
            if fault or (filled and fields != width) or (strict and stray):
                break
    return -1
