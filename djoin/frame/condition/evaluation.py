"""The evaluation of a parsed condition for a block of pairs, and the errors that name its parts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

import pyarrow as pa

from djoin.errors import InputError
from djoin.frame.condition.values import KindError, Stored, Value
from djoin.messages import Message, Phrase
from djoin.plan.scalar.expressions import ColumnRef, Constant, Expression

_SHOWN_CHARACTERS = 200
_FAULTS = (
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    NotImplementedError,
    pa.ArrowException,
)


def evaluate(expression: Expression, columns: Mapping[str, Stored]) -> Value:
    """Return an expression's value. However long an ``or`` is, it holds only two at a time."""
    if isinstance(expression, ColumnRef):
        return columns[expression.column]
    if isinstance(expression, Constant):
        return expression.value
    values = (evaluate(operand, columns) for operand in expression.args)
    if expression.function in ("&", "|"):
        return reduce(expression.implementation, values)
    operands = list(values)
    with _blaming(str(expression)):
        return expression.implementation(*operands)


def shortened(source: str) -> str:
    return source if len(source) <= _SHOWN_CHARACTERS else f"{source[:_SHOWN_CHARACTERS]}..."


def error_in(source: str, problem: str, *remedies: str | Phrase) -> InputError:
    """Return the error for a part of the condition."""
    return InputError(Message(f"In the condition, {shortened(source)!r} {problem}.", *remedies))


@contextmanager
def _blaming(source: str) -> Iterator[None]:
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
