"""How one delimited file is laid out: its separator, its column names and its first row."""

import codecs
import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from djoin.errors import InputError
from djoin.storage.source import require_distinct


@dataclass(frozen=True)
class TextOptions:
    """``djoin.read``'s options for text files."""

    sep: str | None = None
    encoding: str | None = None
    header: Any = "infer"
    names: Sequence[str] | None = None
    decimal: str | None = None
    dtype: Any = None

    def __post_init__(self) -> None:
        for option, value in (("sep", self.sep), ("decimal", self.decimal)):
            usable = isinstance(value, str) and len(value.encode()) == 1 and value not in '"\r\n'
            if value is not None and not usable:
                raise InputError(f"{option} must be one ASCII character, not {value!r}.")
        row_number = type(self.header) is int and self.header >= 0
        if not (row_number or self.header is None or self.header == "infer"):
            raise InputError(f"header must be 'infer', None or a row number, not {self.header!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding called {self.encoding!r}.") from None

    def declared(self, name: Any) -> Any:
        return self.dtype.get(name) if isinstance(self.dtype, Mapping) else self.dtype


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: Sequence[Any]
    first_row: int  # Its offset in the file's UTF-8 form.


def dialect_of(path: str, head: bytes, format: str, options: TextOptions) -> Dialect:
    separator = options.sep or ("\t" if format == "tsv" else ",")
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    header = options.header
    if header == "infer":
        header = 0 if options.names is None else None
    rows = _rows(head[start:].decode(), separator, (header or 0) + 1)
    if len(rows) <= (header or 0) and (header is not None or options.names is None):
        raise InputError(f"{path} is empty or has no header row.")
    names: Sequence[Any]
    if header is None:
        names = options.names or range(len(rows[0][0]))
    else:
        names, end = rows[header]
        start += end
        if options.names is not None and len(options.names) != len(names):
            raise InputError(
                f"{path} has {len(names)} columns, but names= has {len(options.names)}."
            )
        names = options.names or [name or f"Unnamed: {i}" for i, name in enumerate(names)]
    require_distinct(names, path)
    return Dialect(separator, list(names), start)


def _rows(text: str, separator: str, count: int) -> list[tuple[list[str], int]]:
    """The first rows that aren't blank, each with the byte offset of its end."""
    stream = io.StringIO(text, newline="")
    rows = []
    for row in csv.reader(iter(stream.readline, ""), delimiter=separator, skipinitialspace=True):
        if any(fields := [field.strip() for field in row]):
            rows.append((fields, len(text[: stream.tell()].encode())))
        if len(rows) == count:
            break
    return rows
