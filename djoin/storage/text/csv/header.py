"""Find the header among a delimited file's first rows.

The header is the first row, unless that is too short for the data. Rows above a later header are a
*title*. They are dropped only if something shows that they aren't the header themselves.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from djoin.storage.text.types import NULL_WORDS

_NUMBER = re.compile(r"-?[\d.,]+")
_NUMBER_OR_TIME = re.compile(r"[-+]?\.?\d[-+\d.,:/ TZ]*")
_ANY_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*([eE][-+]?\d+)?|inf|Infinity)")
_YEAR = re.compile(r"(1[89]|2[01])\d\d")


class LeadingRow(NamedTuple):
    """A row near the start of a file that isn't blank, with the blanks stripped from its cells."""

    cells: list[str]
    start: int  # Its offset in the file's UTF-8 form.
    end: int  # The offset just past it.
    after_blank: bool  # Whether a blank row stands right above it.
    misquoted: bool  # Whether its quotes are faulty, and so were taken for text.

    @property
    def extent(self) -> int:
        """The number of cells up to the last one that has a value."""
        return max(at for at, cell in enumerate(self.cells, 1) if cell)


def first_wide_row(rows: Sequence[LeadingRow]) -> int:
    """Return the number of the first row that has enough cells to name the data's columns."""
    width = _usual_width(rows)
    needed = max((row.extent for row in rows if len(row.cells) == width), default=0)

    def is_short(at: int) -> bool:
        row, below = rows[at], rows[at + 1 :]
        if len(row.cells) < width:
            return row.extent < needed
        # A spreadsheet pads a title with separators.
        stands_out = row.extent == 1 or _is_set_apart(below[:1], below[1:])
        return width > 1 and stands_out and any(x.extent > row.extent for x in below)

    return next((at for at in range(len(rows)) if not is_short(at)), 0)


def title_signs(rows: Sequence[LeadingRow], at: int) -> int:
    """Count the signs that row ``at`` is the header, and that the rows above it are a title.

    One is a blank row that sets the title apart. The other is a name above a column of numbers or
    dates. A row that holds a number other than a year has none.
    """
    header, data = rows[at], rows[at + 1 :]
    if any(_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in header.cells):
        return 0
    set_apart = _is_set_apart(rows[1 : at + 1], data)
    if not set_apart and 1 < rows[0].extent == header.extent - 1:
        return 0  # R writes such a header, which has no name for the rows' labels.
    return set_apart + _names_any_numbers(header, data)


def may_be_two_rows(rows: Sequence[LeadingRow]) -> bool:
    """Return whether the first row has gaps, as merged cells leave, above what looks like names."""
    if len(rows) < 3 or len(rows[0].cells) != len(rows[1].cells):
        return False
    upper, lower = (row.cells[: rows[1].extent] for row in rows[:2])
    return not all(upper[1:]) and all(lower[1:]) and _names_any_numbers(rows[1], rows[2:])


def has_only_numbers(row: LeadingRow) -> bool:
    """Return whether a row has numbers and no names, unless it is pandas' header ``0,1,2``."""
    labels = row.cells[not row.cells[0] :]  # pandas leaves the index's name empty.
    if labels == list(map(str, range(len(labels)))):
        return False
    values = [cell for cell in row.cells if cell and cell not in NULL_WORDS]
    return bool(values) and all(map(_ANY_NUMBER.fullmatch, values))


def row_width(header: LeadingRow, data: Sequence[LeadingRow]) -> int:
    """Return how many fields each data row must have.

    That differs from the header's number if only one of the two ends in stray separators.
    """
    width, named = _usual_width(data), len(header.cells)
    if width > named:
        fits = all(row.extent <= named for row in data if len(row.cells) == width)
    else:
        fits = header.extent <= width
    return width if fits else named


def _is_set_apart(rows: Sequence[LeadingRow], later: Sequence[LeadingRow]) -> bool:
    """Return whether one of the rows follows a blank one, unless every later row does too."""
    double_spaced = bool(later) and all(row.after_blank for row in later)
    return any(row.after_blank for row in rows) and not double_spaced


def _usual_width(rows: Sequence[LeadingRow]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _names_any_numbers(header: LeadingRow, data: Sequence[LeadingRow]) -> bool:
    return any(
        _names_numbers(name, [cell for row in data for cell in row.cells[i : i + 1]])
        for i, name in enumerate(header.cells)
    )


def _names_numbers(name: str, cells: Sequence[str]) -> bool:
    """Return whether the cells are all numbers or times, and the name isn't one of their kind."""
    values = [cell for cell in cells if cell and cell not in NULL_WORDS]
    if not (name and values and all(map(_NUMBER_OR_TIME.fullmatch, values))):
        return False
    if _YEAR.fullmatch(name):
        return not any(len(value) == 4 and value.isdecimal() for value in values)
    return name not in NULL_WORDS and not _NUMBER_OR_TIME.fullmatch(name)
