"""The options that say how to read a text file, and the matching of column names by case."""

import codecs
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype, arrow_type
from djoin.kernels.delimited import Syntax
from djoin.messages import Message, Option, Phrase
from djoin.storage.text import date_formats
from djoin.storage.text.dtypes import dtype_named
from djoin.storage.text.types import parse


class ForBothSides(Phrase):
    """Advice whose options are meant for both inputs of a command, whichever one is at fault."""


@dataclass(frozen=True)
class TextOptions:
    """The arguments of ``djoin.read`` that apply to text files. Creating it checks them.

    A command with two inputs also says which ``side`` this is, and which options the user gave for
    both sides at once.
    """

    sep: str | None = None
    encoding: str | None = None
    header: Any = "infer"
    names: Sequence[str] | None = None
    decimal: str | None = None
    thousands: str | None = None
    dtype: Any = None
    date_format: Mapping[Any, str] | None = None
    quote: str | None = '"'
    escape: str | None = None
    comment: str | None = None
    skip_footer: int = 0
    nulls: Sequence[str] | None = None
    trim: bool = True
    side: str | None = field(default=None, compare=False)
    shared: Collection[str] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        for name in ("sep", "decimal", "quote", "escape", "comment"):
            value = getattr(self, name)
            usable = isinstance(value, str) and len(value.encode()) == 1 and value not in "\r\n"
            _require(value is None or usable, name, "one ASCII character", value)
        marks = [x for x in (self.sep, self.quote, self.comment) if x]
        if len(set(marks)) < len(marks) or self.escape in {self.sep, self.comment} - {None}:
            terms = map(Option, ("sep", "quote", "comment", "escape"))
            cause = Phrase("{}, {}, {} and {} must be different characters.", *terms)
            raise InputError(Message(cause))
        is_count = type(self.skip_footer) is int and self.skip_footer >= 0
        _require(is_count, "skip_footer", "a number of lines", self.skip_footer)
        are_text = all(isinstance(word, str) for word in self.nulls or ())
        _require(are_text, "nulls", "a list of strings", self.nulls)
        _require(isinstance(self.trim, bool), "trim", "True or False", self.trim)
        row_number = type(self.header) is int and self.header >= 0
        if not (row_number or self.header is None or self.header == "infer"):
            raise InputError(
                Message(
                    Phrase("{} can't be {}.", Option("header"), repr(self.header)),
                    "pass the header's row number from 0",
                    Phrase("pass {} if there is no header", Option("header", None)),
                    Phrase("pass {} to have it found", Option("header", "infer")),
                )
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"There is no encoding called {self.encoding!r}.") from None
        self._require_thousands_mark()
        self._require_date_formats()

    def _require_thousands_mark(self) -> None:
        mark = self.thousands
        usable = isinstance(mark, str) and len(mark) == 1 and not (mark.isalnum() or mark in "+-")
        _require(mark is None or usable, "thousands", "one character, such as a comma", mark)
        if mark == (self.decimal or "."):
            cause = Phrase("{} is also the decimal mark.", Option("thousands", mark))
            other = Option("decimal", "," if mark == "." else ".")
            raise InputError(Message(cause, Phrase("pass {} too", other)))

    def _require_date_formats(self) -> None:
        formats = {} if self.date_format is None else self.date_format
        _require(isinstance(formats, Mapping), "date_format", "a dict by column", formats)
        for label, format in formats.items():
            wanted = "a format of strptime's, such as %d/%m/%Y"
            _require(date_formats.is_format(format), "date_format", wanted, format)
            named = self._dtypes.get(match_case(label, self._dtypes))
            if named is not None and not is_time(named):
                cause = "Column {} has a {}, so its {} must be a date or a time, not {}."
                terms = Option("date_format"), Option("dtype")
                raise InputError(Message(Phrase(cause, repr(label), *terms, named.name)))

    def given(self) -> list[str]:
        """Return the names of the options that differ from their defaults, but ``date_format``.

        That applies to a column once it is read, so every text format takes it.
        """
        values = {x: getattr(self, x.name) for x in fields(self) if x.compare}
        # NumPy takes None for float64, so a dtype may equal its default.
        names = [
            x.name
            for x, v in values.items()
            if x.default != v or (v is None) != (x.default is None)
        ]
        return [name for name in names if name != "date_format"]

    def syntax(self, separator: str) -> Syntax:
        """Return the syntax of a delimited file with these options and that separator."""
        return Syntax(separator, self.quote, self.escape, self.comment, self.trim)

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Make an error from the block advise the options of this side alone, if it is a side."""
        try:
            yield
        except InputError as error:
            if self.side is not None:
                error.args = (self.for_side(Message.of(error)),)
            raise

    def for_side(self, part: Any) -> Any:
        """Return a message, or a part of one, with ``left_sep`` for ``sep`` and so on."""
        if self.side is None:
            return part
        if isinstance(part, Message):
            return Message(*map(self.for_side, (part.cause, *part.remedies)))
        if isinstance(part, Phrase) and not isinstance(part, ForBothSides):
            return Phrase(part.template, *map(self.for_side, part.values))
        if isinstance(part, Option) and part.name in {"format", "columns", *vars(self)}:
            return Option(f"{self.side}_{part.name}", part.value)
        return part

    @cached_property
    def _dtypes(self) -> Mapping[Any, Dtype]:
        """The dtypes that ``dtype`` gives by column."""
        given = self.dtype if isinstance(self.dtype, Mapping) else {}
        return {label: dtype_named(x) for label, x in given.items() if x is not None}

    def declared_labels(self) -> list[Any]:
        """Return the columns that ``dtype`` or ``date_format`` names."""
        return list(dict.fromkeys([*self._dtypes, *(self.date_format or ())]))

    def declared(self, label: Any) -> Dtype | None:
        """Return the dtype that the options give a column, or None if it must be inferred."""
        if (named := self._dtypes.get(match_case(label, self._dtypes))) is not None:
            return named
        if (format := self.format_of(label)) is not None:
            return date_formats.dtype_for(format)
        return dtype_named(self.dtype) if self.is_declared(label) else None

    def is_declared(self, label: Any) -> bool:
        """Return whether ``dtype`` gives a column its type."""
        if isinstance(self.dtype, Mapping):
            return match_case(label, self._dtypes) in self._dtypes
        return self.dtype is not None and self.format_of(label) is None

    def format_of(self, label: Any) -> str | None:
        """Return the format that ``date_format`` gives a column, or None."""
        formats = self.date_format or {}
        return formats.get(match_case(label, formats))

    def convert(self, label: Any, text: Column, dtype: Dtype, declared: bool) -> Column:
        """Convert a column's text, by its format if it has one, or raise ``MisfitError``."""
        if (format := self.format_of(label)) is not None and is_time(dtype):
            return date_formats.parse_formatted(text, format, dtype, declared)
        return parse(text, dtype, ".", declared)


def is_time(dtype: Dtype) -> bool:
    """Return whether a dtype holds dates, timestamps or times of day."""
    type_ = arrow_type(dtype)
    return type_ is not None and pa.types.is_temporal(type_) and not pa.types.is_duration(type_)


def _require(is_usable: bool, name: str, wanted: str, value: Any) -> None:
    if not is_usable:
        raise InputError(
            Message(Phrase("{} must be {}, not {}.", Option(name), wanted, repr(value)))
        )


def match_case(label: Any, present: Collection[Any]) -> Any:
    """Return the label in the letter case that ``present`` has it in.

    The label comes back as it is unless exactly one there differs from it in case alone.
    """
    if not isinstance(label, str) or label in present:
        return label
    alike = [x for x in present if isinstance(x, str) and x.casefold() == label.casefold()]
    return alike[0] if len(alike) == 1 else label
