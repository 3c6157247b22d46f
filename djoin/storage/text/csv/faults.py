"""Word the error for a row of a delimited file that can't be read, or can be read in two ways.

The error names the row's line, and advises an option only if the rows can be read with it.
"""

from collections.abc import Iterator
from dataclasses import replace

from djoin.errors import InputError
from djoin.kernels.delimited import Fault, Syntax, Tidied, row_at, tidy
from djoin.messages import Message, Option, Phrase
from djoin.storage.text.blocks import READ_AS_ONE_BLOCK, TextRows
from djoin.storage.text.csv.dialect import Dialect
from djoin.storage.text.file import TextFile

_LONGEST_FOOTER = 20


def row_error(
    text: TextFile, rows: TextRows, syntax: Syntax, width: int, found: Tidied, is_split: bool
) -> InputError:
    """Return the error for the fault that ``tidy`` found in some rows of ``width`` fields.

    ``is_split`` says that the rows are one block of several.
    """
    line = rows.data[found.at : found.at + 400].splitlines()[0].decode(errors="replace")
    remedies: list[str | Phrase] = [*_other_syntaxes(rows, syntax, width, line)]
    if found.fault == Fault.RAGGED and (footer := _footer_lines(rows, found.at, syntax, width)):
        skip = Option("skip_footer", text.footer + footer)
        remedies.insert(0, Phrase("pass {} if it starts a footer", skip))
    match found.fault:
        case Fault.SWALLOWED:
            problem = "opens a quote around lines that look like rows"
            doubled = Option("escape", syntax.quote)
            remedies.append(Phrase("pass {} if those lines are one value", doubled))
        case Fault.RAGGED:
            count = len(row_at(rows.data, found.at, syntax)[0] or ())
            problem = f"doesn't fit its header, with {count} fields rather than {width}"
            remedies += ["mend the row", Phrase("check {} and {}", Option("sep"), Option("header"))]
        case Fault.UNCLOSED:
            problem = "has a quote that never closes"
            remedies.append("mend the quote")
        case _:
            problem = "opens a quote that closes in the middle of a field"
            remedies.append("mend the quote")
    if found.fault == Fault.UNCLOSED and is_split:  # The block's edge may be misplaced.
        remedies.append(READ_AS_ONE_BLOCK)
    where = f"Line {text.line_at(rows.offset + found.at)} of {text.file.path}"
    return InputError(Message(f"{where} {problem}: {line!r:.200}.", *remedies))


def require_clear_backslashes(text: TextFile, head: bytes, dialect: Dialect, tidied: bytes) -> None:
    """Raise if a backslash stands before every quote that is text in a file's first block.

    Such a backslash is either an escape or text, and the rows are whole both ways.
    """
    quote = (dialect.syntax.quote or "").encode()
    if not quote or dialect.syntax.escape or (at := head.find(b"\\" + quote)) < 0:
        return
    values = tidied + "".join(map(str, dialect.names)).replace("\\", "\\\\").encode()
    if values.count(quote) == values.count(b"\\\\" + quote) > 0:
        raise InputError(
            Message(
                f"Line {text.line_at(at)} of {text.file.path} has a backslash before a quote.",
                Phrase("pass {} if it escapes the quote", Option("escape", "\\")),
                Phrase("pass {} if it is text", Option("escape", dialect.syntax.quote)),
            )
        )


def _other_syntaxes(rows: TextRows, syntax: Syntax, width: int, line: str) -> Iterator[Phrase]:
    """Yield the advice to pass each option under which all of the rows have the right width."""
    changes = [
        ("escape", "\\", "a backslash escapes quotes and separators"),
        ("quote", None, "quotes are ordinary text"),
        ("quote", "'", "that is the file's quote"),
    ]
    if line[:1] in ("#", "%", "/", "-", "!", "*"):
        changes.insert(0, ("comment", line[0], "the line is a comment"))
    for name, value, condition in changes:
        if (value or syntax.quote or "").encode() not in rows.data:
            continue
        other = replace(syntax, **{name: value})  # type: ignore[arg-type]
        if other != syntax and not tidy(rows.data, other, width).fault:
            yield Phrase("pass {} if {}", Option(name, value), condition)
            if name == "quote":
                return


def _footer_lines(rows: TextRows, at: int, syntax: Syntax, width: int) -> int:
    """Return the number of lines from an offset to the file's end, if few and all too short."""
    if not rows.are_last or len(rows.data) - at > 2**16:
        return 0
    lines = [line for line in rows.data[at:].splitlines() if line.strip(b" \t,;|")]
    are_short = (len(row_at(line, 0, syntax)[0] or ()) < width for line in lines)
    return len(lines) if len(lines) <= _LONGEST_FOOTER and all(are_short) else 0
