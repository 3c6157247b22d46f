"""The tree of a parsed condition, and its evaluation for a block of pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa

from djoin.errors import InputError
from djoin.frame.condition.values import KindError, Stored, Value
from djoin.messages import Message, Phrase

_SHOWN_CHARACTERS = 200
_FAULTS = (
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    NotImplementedError,
    pa.ArrowException,
)


@dataclass(frozen=True)
class Name:
    """A column or an index level."""

    name: str

    def evaluate(self, columns: Mapping[str, Stored]) -> Value:
        return columns[self.name]


@dataclass(frozen=True)
class Literal:
    """A value that is the same for all pairs."""

    value: Value

    def evaluate(self, columns: Mapping[str, Stored]) -> Value:
        return self.value


@dataclass(frozen=True)
class Apply:
    """A function of some terms. ``source`` is its text, for errors."""

    func: Callable[..., Value]
    operands: Sequence[Term]
    source: str

    def evaluate(self, columns: Mapping[str, Stored]) -> Value:
        values = [operand.evaluate(columns) for operand in self.operands]
        with blaming(self.source):
            return self.func(*values)


@dataclass(frozen=True)
class Fold:
    """A run of operators from left to right, such as ``a + b - c`` or a long ``or``.

    However long it is, it nests no deeper and holds only two values at a time.
    """

    first: Term
    steps: Sequence[tuple[Callable[[Value, Value], Value], Term]]
    source: str

    def evaluate(self, columns: Mapping[str, Stored]) -> Value:
        value = self.first.evaluate(columns)
        for func, operand in self.steps:
            other = operand.evaluate(columns)
            with blaming(self.source):
                value = func(value, other)
        return value


Term: TypeAlias = Name | Literal | Apply | Fold


def shortened(source: str) -> str:
    return source if len(source) <= _SHOWN_CHARACTERS else f"{source[:_SHOWN_CHARACTERS]}..."


def error_in(source: str, problem: str, *remedies: str | Phrase) -> InputError:
    """Return the error for a part of the condition."""
    return InputError(Message(f"In the condition, {shortened(source)!r} {problem}.", *remedies))


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Turn an operation's failure into an error that names its part of the condition."""
    try:
        yield
    except InputError as error:  # About a column's text, with advice of its own.
        found, part = Message.of(error), repr(shortened(source))
        cause = Phrase("In the condition, {} can't be worked out. {}", part, found.cause)
        raise InputError(Message(cause, *found.remedies)) from None
    except KindError as error:
        problem = str(error)
        remedies = ["give both one type"] if problem.startswith("compares") else []
        remedies += ["compare it with something"] if problem.startswith("isn't") else []
        raise error_in(source, problem, *remedies) from None
    except _FAULTS as error:
        raise error_in(source, f"can't be worked out: {str(error).rstrip('.')}") from error
