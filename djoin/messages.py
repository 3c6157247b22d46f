"""Error messages whose advice is data, so that Python and the command line can each word it.

A message is a cause and any number of alternative remedies. Either may mention a *term*: something
that the user types, and types differently in Python and in a shell.

>>> message = Message(
...     "out/ already exists.",
...     Phrase("pass {} to replace it", Option("overwrite", True)),
...     "choose another folder",
... )
>>> print(message)
out/ already exists. Pass overwrite=True to replace it, or choose another folder.

A remedy is left out for a reader who can't type one of its terms:

>>> print(message.worded(lambda term: None))
out/ already exists. Choose another folder.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class Option:
    """A keyword argument of a public function, with the value to pass or ``...`` for any."""

    name: str
    value: Any = ...


@dataclass(frozen=True)
class Setting:
    """One of the ``djoin.*`` keys of ``dask.config``, named without that prefix."""

    name: str


@dataclass(frozen=True)
class Python:
    """Text that only a Python caller can act on, such as ``djoin.sort`` or ``.astype``."""

    text: str


@dataclass(frozen=True)
class Shell:
    """Text that only a user of the command line can act on, such as ``djoin write --sort``."""

    text: str


Term: TypeAlias = Option | Setting | Python | Shell
Wording: TypeAlias = Callable[[Term], str | None]  # None if the reader can't type the term.


def in_python(term: Term) -> str | None:
    """Word a term for a Python caller."""
    match term:
        case Option(name, value):
            return f"{name}=" if value is ... else f"{name}={value!r}"
        case Setting(name):
            return f"the djoin.{name} setting"
        case Python(text):
            return text
        case Shell():
            return None


class Phrase:
    """Text with a ``{}`` for each value. A value is a term, a phrase, a message or plain data.

    The template is always a literal. A user's text goes in the values, where it stays as it is.
    """

    def __init__(self, template: str, *values: object) -> None:
        self.template, self.values = template, values

    def worded(self, wording: Wording, fallback: Wording) -> str | None:
        """Return the text, or None if neither wording has words for one of its terms."""
        words = [_worded(value, wording, fallback) for value in self.values]
        return None if None in words else self.template.format(*words)


class Message(str):
    """An error's text as a Python caller reads it, which keeps the parts to word it again.

    ``cause`` is whole sentences. Each remedy is a clause in lower case with no full stop.
    """

    cause: str | Phrase
    remedies: tuple[str | Phrase, ...]

    def __new__(cls, cause: str | Phrase, *remedies: str | Phrase) -> Message:
        message = super().__new__(cls, _compose(cause, remedies, in_python))
        message.cause, message.remedies = cause, remedies
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (self.cause, *self.remedies)

    @staticmethod
    def of(error: BaseException) -> Message:
        """Return the message of any error, with its parts if it has them."""
        given = error.args[0] if len(error.args) == 1 else None
        return given if isinstance(given, Message) else Message(str(error))

    def worded(self, wording: Wording) -> str:
        """Return the text for another reader."""
        return _compose(self.cause, self.remedies, wording)


def _worded(value: object, wording: Wording, fallback: Wording) -> str | None:
    if isinstance(value, Term):
        return wording(value) or fallback(value)
    if isinstance(value, Phrase):
        return value.worded(wording, fallback)
    return value.worded(wording) if isinstance(value, Message) else str(value)


def _compose(cause: str | Phrase, remedies: tuple[str | Phrase, ...], wording: Wording) -> str:
    # The cause is never left out, so a term in it falls back on Python's words.
    text = _worded(cause, wording, fallback=in_python) or ""
    advice = ", or ".join(filter(None, (_worded(x, wording, wording) for x in remedies)))
    return f"{text} {advice[0].upper()}{advice[1:]}." if advice else text
