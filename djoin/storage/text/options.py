"""The options that say how to read a text file, and the matching of column names by case."""

import codecs
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

from djoin.errors import InputError
from djoin.kernels.delimited import Syntax
from djoin.messages import Message, Option, Phrase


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
    dtype: Any = None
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

    def given(self) -> list[str]:
        """Return the names of the options that differ from their defaults."""
        return [x.name for x in fields(self) if x.compare and getattr(self, x.name) != x.default]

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
                error.args = (self._for_side(Message.of(error)),)
            raise

    def _for_side(self, part: Any) -> Any:
        """Return a message, or a part of one, with ``left_sep`` for ``sep`` and so on."""
        if isinstance(part, Message):
            return Message(*map(self._for_side, (part.cause, *part.remedies)))
        if isinstance(part, Phrase) and not isinstance(part, ForBothSides):
            return Phrase(part.template, *map(self._for_side, part.values))
        if isinstance(part, Option) and part.name in {"format", "columns", *vars(self)}:
            return Option(f"{self.side}_{part.name}", part.value)
        return part

    def declared_labels(self) -> list[Any]:
        """Return the columns that ``dtype`` names."""
        return list(self.dtype) if isinstance(self.dtype, Mapping) else []

    def declared(self, name: Any) -> Any:
        """Return the type that ``dtype`` gives a column, or None if it must be inferred."""
        return (
            self.dtype.get(match_case(name, self.dtype))
            if isinstance(self.dtype, Mapping)
            else self.dtype
        )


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
