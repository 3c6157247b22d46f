"""The options that say how to read a text file, and the matching of column names by case."""

import codecs
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from djoin.errors import InputError
from djoin.messages import Message, Option, Phrase


@dataclass(frozen=True)
class TextOptions:
    """The arguments of ``djoin.read`` that apply to text files. Creating it checks them."""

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
                cause = Phrase(
                    "{} must be one ASCII character, not {}.", Option(option), repr(value)
                )
                raise InputError(Message(cause))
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


def match_case(label: Any, present: Collection[Any]) -> Any:
    """Return the label in the letter case that ``present`` has it in.

    The label comes back as it is unless exactly one there differs from it in case alone.
    """
    if not isinstance(label, str) or label in present:
        return label
    alike = [x for x in present if isinstance(x, str) and x.casefold() == label.casefold()]
    return alike[0] if len(alike) == 1 else label
