"""Detect a delimited file's separator, header and first data row from its first block."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from djoin.errors import InputError
from djoin.messages import Message, Option, Phrase
from djoin.storage.source import require_distinct
from djoin.storage.text.options import TextOptions

_SEPARATORS = ",;\t|"
_ROWS_LOOKED_AT = 100
_EXCEL_HINT = re.compile(rb'"?sep=(.)"?[,;]*\r?\n')
_NUMBER = re.compile(r"-?[\d.,]+")


@dataclass(frozen=True)
class Dialect:
    """How one CSV or TSV file is written. The files of one input may each have their own."""

    separator: str
    names: Sequence[Any]
    first_row: int  # The first data row's byte offset in the file's UTF-8 form.
    unnamed: Sequence[Any] = ()  # The names made up for blank header cells.


class _Row(NamedTuple):
    """A row near the start of a file, with the blanks stripped from its cells."""

    cells: list[str]
    end: int  # The offset just past the row, in characters.


def dialect_of(path: str, head: bytes, format: str, options: TextOptions) -> Dialect:
    """Return the dialect of the file that starts with ``head``, detecting what isn't given."""
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    separator = options.sep
    if hint := _EXCEL_HINT.match(head, start):
        separator, start = separator or hint[1].decode(), hint.end()
    text = head[start:].decode()
    header = None if options.header == "infer" and options.names else options.header
    separator = separator or _separator(path, text, "\t" if format == "tsv" else ",", header)
    rows = _rows(text, separator, header)
    at = _header_row(rows) if header == "infer" else header
    if len(rows) <= (at or 0) and not (at is None and options.names):
        raise InputError(f"{path} is empty or has no header row.")
    if at is None:
        return Dialect(separator, list(options.names or range(len(rows[0].cells))), start)
    cells = rows[at].cells
    if header == "infer" and at and not _could_be_names(cells):
        raise InputError(
            Message(
                f"{path} starts with {rows[0].cells}, which is too short for a header, and no "
                "clear header follows.",
                Phrase("pass {} with its row number from 0", Option("header")),
                Phrase("pass {}", Option("sep")),
            )
        )
    if options.names is not None and len(options.names) != len(cells):
        cause = Phrase(
            "{} has {} columns, but {} has {}.",
            path,
            len(cells),
            Option("names"),
            len(options.names),
        )
        raise InputError(Message(cause))
    names = options.names or [cell or f"Unnamed: {i}" for i, cell in enumerate(cells)]
    require_distinct(names, path)
    unnamed = (
        [] if options.names else [name for name, cell in zip(names, cells, strict=True) if not cell]
    )
    return Dialect(separator, list(names), start + len(text[: rows[at].end].encode()), unnamed)


def _separator(path: str, text: str, usual: str, header: Any) -> str:
    """Return the separator under which the largest share of rows is as wide as the header.

    A tie goes to the one with fewer rows above the header, and then to a tab. Any other tie raises.
    """
    scores = {}
    for candidate in _SEPARATORS:
        rows = _rows(text, candidate, header)
        at = _header_row(rows) if header == "infer" else header or 0
        widths = [len(row.cells) for row in rows[at:]]
        if (
            widths
            and widths[0] > 1
            and (not at or header != "infer" or _could_be_names(rows[at].cells))
        ):
            scores[candidate] = widths.count(widths[0]) / len(widths), -at
    best = [candidate for candidate in scores if scores[candidate] == max(scores.values())]
    if not best or "\t" in best:  # A tab is rarely a part of the text.
        return "\t" if best else usual
    if len(best) > 1:
        cause = f"Both {best[0]!r} and {best[1]!r} could separate {path}."
        raise InputError(Message(cause, Phrase("pass {}", Option("sep"))))
    return best[0]


def _header_row(rows: Sequence[_Row]) -> int:
    """Return the number of the first row that isn't a title.

    A title is narrower than the data, or has nothing after its first cell.
    """
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda w: (widths[w], w), default=0)

    def is_title(at: int) -> bool:
        cells = rows[at].cells
        lone = width > 1 and not any(cells[1:])
        # One name and a stray separator look like a padded title, but nothing wider follows.
        return len(cells) < width or (lone and any(any(row.cells[1:]) for row in rows[at + 1 :]))

    return next((at for at in range(len(rows)) if not is_title(at)), 0)


def _could_be_names(cells: Sequence[str]) -> bool:
    return not any(map(_NUMBER.fullmatch, cells))


def _rows(text: str, separator: str, header: Any) -> list[_Row]:
    """Parse the first rows that aren't blank."""
    stream = io.StringIO(text, newline="")
    reader = csv.reader(iter(stream.readline, ""), delimiter=separator, skipinitialspace=True)
    filled = (
        _Row(cells, stream.tell()) for row in reader if any(cells := [c.strip() for c in row])
    )
    rows: list[_Row] = []
    with suppress(csv.Error):  # A field too long for this module. The rows before it will do.
        rows.extend(islice(filled, _ROWS_LOOKED_AT + (header if isinstance(header, int) else 0)))
    return rows
