"""Detect a delimited file's separator, header and first data row from its first block."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from djoin.errors import InputError
from djoin.kernels.delimited import Fault, Syntax, row_at, tidy
from djoin.messages import Message, Option, Phrase
from djoin.storage.text.csv.header import (
    LeadingRow,
    first_wide_row,
    has_only_numbers,
    may_be_two_rows,
    row_width,
    title_signs,
)
from djoin.storage.text.file import TextFile
from djoin.storage.text.options import TextOptions

SEPARATORS = ",;\t|"
_ROWS_LOOKED_AT = 100
_EXCEL_HINT = re.compile(rb'"?sep=(.)"?[,;]*\r?\n')


@dataclass(frozen=True)
class Dialect:
    """How one CSV or TSV file is written. The files of one input may each have their own."""

    syntax: Syntax
    names: Sequence[Any]  # One for each field of a row. An empty file has none.
    first_row: int  # The first data row's byte offset in the file's UTF-8 form.
    unnamed: Sequence[Any] = ()  # The names made up for fields that the header doesn't name.


def dialect_of(
    text: TextFile, head: bytes, whole: bool, format: str, options: TextOptions
) -> Dialect:
    """Return the dialect of the file that starts with ``head``, detecting what isn't given.

    ``whole`` says that nothing follows the head.
    """
    path, separator = text.file.path, options.sep
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    if hint := _EXCEL_HINT.match(head, start):
        separator, start = separator or hint[1].decode(), hint.end()
    header = None if options.header == "infer" and options.names else options.header
    count = _ROWS_LOOKED_AT + (header if isinstance(header, int) else 0)
    usual = separator or ("\t" if format == "tsv" else ",")
    taken = (usual, options.quote, options.escape, options.comment)
    others = [x for x in SEPARATORS if not separator and x not in taken and x.encode() in head]
    readings = {x: _rows(head, whole, start, options.syntax(x), count) for x in (usual, *others)}
    separator = _separator(path, readings, usual, header)
    rows, syntax = readings[separator], options.syntax(separator)
    if not rows:
        return Dialect(syntax, list(options.names or ()) if header is None else [], start)
    if header is None:
        widths = {len(row.cells) for row in rows}
        if options.names and len(widths) == 1 and len(options.names) not in widths:
            raise _wrong_number_of_names(path, len(rows[0].cells), options.names)
        return Dialect(syntax, list(options.names or range(len(rows[0].cells))), start)
    at = first_wide_row(rows) if header == "infer" else header
    if at >= len(rows):
        raise InputError(f"{path} is empty or has no header row.")
    if header == "infer" and at:
        one_column = separator != usual and _is_one_column(readings[usual])
        if title_signs(rows, at) <= one_column:
            raise _unclear_header(text, rows, at, usual if one_column else None)
    if header == "infer" and may_be_two_rows(rows[at:]):
        raise _two_row_header(text, rows, at)
    if header == "infer" and not at and has_only_numbers(rows[0]):
        raise _numbers_for_names(text, rows[0])
    if rows[at].misquoted:
        raise InputError(
            Message(
                f"The header of {path} has a quote that doesn't enclose a whole name.",
                Phrase("pass {} if quotes are ordinary text", Option("quote", None)),
                Phrase("check {} and {}", Option("sep"), Option("escape")),
            )
        )
    return _with_header(path, syntax, rows[at], row_width(rows[at], rows[at + 1 :]), options.names)


def _with_header(
    path: str, syntax: Syntax, header: LeadingRow, width: int, given: Sequence[Any] | None
) -> Dialect:
    """Return the dialect of rows of ``width`` fields, named by the header or by ``given``."""
    if given is not None and len(given) not in (width, len(header.cells)):
        if len(given) < width:
            raise _wrong_number_of_names(path, width, given)
        width = len(given)  # The header is too short, or else the rows will be.
    cells = [*(header.cells if given is None else given), *[""] * width][:width]
    names = [f"Unnamed: {i}" if cell == "" else cell for i, cell in enumerate(cells)]
    unnamed = [name for name, cell in zip(names, cells, strict=True) if cell == ""]
    return Dialect(syntax, names, header.end, unnamed)


def _wrong_number_of_names(path: str, width: int, names: Sequence[Any]) -> InputError:
    cause = Phrase("{} has {} columns, but {} has {}.", path, width, Option("names"), len(names))
    return InputError(
        Message(cause, "give each column one name", Phrase("check {}", Option("sep")))
    )


def _separator(path: str, readings: dict[str, list[LeadingRow]], usual: str, header: Any) -> str:
    """Return the separator under which the largest share of rows is as wide as it should be.

    A tie goes to the one with fewer rows above the header, and then to a tab. Any other tie raises.
    """
    scores = {}
    for candidate, rows in readings.items():
        at = first_wide_row(rows) if header == "infer" else header or 0
        if at >= len(rows) or len(rows[at].cells) == 1:
            continue
        # A separator that the first line lacks is text, unless that line looks like a title.
        doubtful = header == "infer" and at and not title_signs(rows, at)
        if doubtful and _is_one_column(readings[usual]):
            continue
        width = row_width(rows[at], rows[at + 1 :])
        fitting = [len(row.cells) == width and not row.misquoted for row in rows[at + 1 :]]
        scores[candidate] = (sum(fitting) + (not rows[at].misquoted)) / (len(fitting) + 1), -at
    best = [candidate for candidate in scores if scores[candidate] == max(scores.values())]
    if not best or "\t" in best:  # A tab is rarely a part of the text.
        return "\t" if best else usual
    if len(best) > 1:
        cause = f"Both {best[0]!r} and {best[1]!r} could separate {path}."
        raise InputError(Message(cause, Phrase("pass {}", Option("sep"))))
    return best[0]


def _is_one_column(rows: Sequence[LeadingRow]) -> bool:
    return all(len(row.cells) == 1 and not row.misquoted for row in rows)


def _unclear_header(
    text: TextFile, rows: Sequence[LeadingRow], at: int, usual: str | None
) -> InputError:
    """Return the error for a short first row. Under ``usual`` the file would be one column."""
    first, wide = (text.line_at(rows[i].start) for i in (0, at))
    remedies = [Phrase("pass {} if line {} is the header", Option("header", at), wide)]
    if len(rows[0].cells) >= len(rows[at].cells):
        remedies.append(Phrase("pass {} if line {} is", Option("header", 0), first))
    elif all(len(row.cells) == len(rows[at].cells) for row in rows[1:]):
        both = Option("header", 0), Option("names")
        remedies.append(Phrase("pass {} and {} to name every column yourself", *both))
    if len(rows[0].cells) == 1:
        one_column = Option("sep", usual or "\t")
        remedies.append(Phrase("pass {} if the file has one column", one_column))
    return InputError(
        Message(
            f"Line {first} of {text.file.path} may be a title, or a header with too few names: "
            f"{rows[0].cells!r:.200}.",
            *remedies,
        )
    )


def _numbers_for_names(text: TextFile, row: LeadingRow) -> InputError:
    return InputError(
        Message(
            f"Line {text.line_at(row.start)} of {text.file.path} has only numbers, so it may be "
            f"data rather than a header: {row.cells!r:.200}.",
            Phrase("pass {} if it is data", Option("header", None)),
            Phrase("pass {} if it is the header", Option("header", 0)),
        )
    )


def _two_row_header(text: TextFile, rows: Sequence[LeadingRow], at: int) -> InputError:
    upper, lower = (text.line_at(row.start) for row in rows[at : at + 2])
    return InputError(
        Message(
            f"Line {upper} of {text.file.path} leaves columns with no name, and line {lower} "
            "looks like a header too.",
            Phrase("pass {} if line {} is the header", Option("header", at + 1), lower),
            Phrase("pass {} if line {} is", Option("header", at), upper),
        )
    )


def _rows(head: bytes, whole: bool, at: int, syntax: Syntax, count: int) -> list[LeadingRow]:
    """Parse the first rows from an offset on that aren't blank or comments."""
    rows: list[LeadingRow] = []
    after_blank = False
    while at < len(head) and len(rows) < count:
        fields, end = row_at(head, at, syntax)
        if misquoted := fields is None:
            if rows and not whole and tidy(head[at:], syntax, 0).fault == Fault.UNCLOSED:
                break  # The rest of the head is one field's text, and shows nothing of the rows.
            fields, end = row_at(head, at, replace(syntax, quote=None, escape=None))
        cells = [field.strip() for field in fields or ()]
        if any(cells):
            rows.append(LeadingRow(cells, at, end, after_blank, misquoted))
        # A spreadsheet pads a title as it does a blank row. Separators beyond that may be values.
        is_gap = bool(rows) and 0 < len(cells) <= len(rows[-1].cells)
        at, after_blank = end, not any(cells) and (after_blank or is_gap)
    return rows
