"""The parser of a text condition, which is in the syntax of ``DataFrame.query``.

Python parses the text, but nothing runs it. Each part becomes an expression only if it is a
column, a literal, an operator, or one of the functions and methods that ``methods`` implements.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import pandas as pd

from djoin.errors import InputError
from djoin.frame.condition.arithmetic import calculate, signed
from djoin.frame.condition.comparisons import Listed, compare_all, lacks
from djoin.frame.condition.evaluation import error_in, evaluate, shortened
from djoin.frame.condition.methods import METHODS, PLAIN_FUNCTIONS
from djoin.frame.condition.operands import as_truth
from djoin.frame.condition.values import Quantity, Quoted, Value
from djoin.kernels.columns.values import is_null
from djoin.kernels.exact.rationals import MAX_DIGITS
from djoin.messages import Message, Phrase, Python
from djoin.plan.scalar.expressions import ColumnRef, Constant, Expression, FunctionCall
from djoin.storage.source import require_columns

OWNER = "The join that the condition sees"
MAX_DEPTH = 50
MAX_OPERATORS = 1000  # In one run of arithmetic. Python itself parses about three times as many.

# Quoted text, and then what isn't Python: a name in backticks, a variable, ``&`` and ``|``.
_TOKEN = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`[^`]*`|@\w+|\w+|.""", re.DOTALL)
_AS_PYTHON = {"&": " and ", "|": " or ", "\n": " ", "\r": " ", "#": "?"}

# Each operator's name in the table of scalar functions, and what it does to two values.
Operators = Mapping[type, tuple[str, Callable[..., Any]]]
_COMPARISONS: Operators = {
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.In: ("isin", operator.contains),
    ast.NotIn: ("not in", lacks),
}
_ARITHMETIC: Operators = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
}
_SIGNS: Operators = {ast.USub: ("-", operator.neg), ast.UAdd: ("+", operator.pos)}
_LOGIC: Operators = {ast.And: ("&", operator.and_), ast.Or: ("|", operator.or_)}
_ALIASES = {"isnull": "isna", "notnull": "notna"}
_TEXT_OPTIONS = {"case", "regex", "na"}


class Parser:
    """The parser of one text. It has the columns' names, and the variables that ``@`` may name."""

    def __init__(self, text: str, names: Collection[str], variables: Mapping[str, Any]) -> None:
        self._text, self._names, self._variables = text.strip(), names, variables
        self._python = bytearray()
        self._positions: list[int] = []  # In the text, for each byte of the Python.
        self._ends: dict[int, int] = {}
        for token in _TOKEN.finditer(self._text):
            is_name = len(token[0]) > 1 and token[0][0] in "`@"
            name = " _ " if self._python else "_ "  # Python refuses a leading space.
            part = (name if is_name else _AS_PYTHON.get(token[0], token[0])).encode(
                errors="replace"
            )
            self._python += part
            self._positions += [token.start()] * len(part)
            self._ends[token.start()] = token.end()
            if len(token[0]) > MAX_DIGITS and token[0][0].isdigit():
                raise error_in(token[0], f"has over {MAX_DIGITS:,} digits, which is the limit")

    def parse(self) -> Expression:
        """Return the condition as an expression that gives a ``Truth``."""
        if not self._text:
            raise InputError("The condition is empty.")
        try:
            tree = ast.parse(self._python.decode(), mode="eval").body
        except SyntaxError as error:
            if "too many nested" in error.msg:
                raise _too_deep() from None
            at = len(self._python.decode()[: max(0, (error.offset or 0) - 1)].encode())
            place = self._text[self._positions[min(at, len(self._positions) - 1)] :]
            cause = (
                f"The condition {shortened(self._text)!r} can't be parsed at {shortened(place)!r}."
            )
            advice = "compare with ==, combine with and, or and not, and put a name in `backticks`"
            raise InputError(Message(cause, f"{advice} if it has spaces or marks")) from None
        except (RecursionError, MemoryError):
            raise _too_deep(
                f", or has over {MAX_OPERATORS:,} arithmetic operators in a row"
            ) from None
        return self._truth(tree, 0)

    def _source(self, node: ast.expr) -> str:
        last = self._positions[(node.end_col_offset or 1) - 1]
        return self._text[self._positions[node.col_offset] : self._ends.get(last)]

    def _call(
        self, node: ast.expr, name: str, func: Callable[..., Value], *operands: Expression
    ) -> Expression:
        return _folded(FunctionCall(name, func, operands, None, shortened(self._source(node))))

    def _chain(
        self,
        node: ast.expr,
        apply: Callable[..., Value],
        operators: Sequence[tuple[str, Callable[..., Any]]],
        operands: Iterable[Expression],
    ) -> Expression:
        """Return some operators in a row as one call, which nests no deeper however long it is."""
        names, funcs = zip(*operators, strict=True)
        return self._call(
            node, "chain" if names[1:] else names[0], partial(apply, funcs), *operands
        )

    def _truth(self, node: ast.expr, depth: int) -> Expression:
        return self._call(node, "truth", as_truth, self._expression(node, depth))

    def _expression(self, node: ast.expr, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise _too_deep()
        below = partial(self._expression, depth=depth + 1)
        match node:
            case ast.Constant(value=None):
                raise error_in(self._source(node), "equals nothing", "test for null with .isna()")
            case ast.Constant(value=float() as value) if self._has_fraction(node, value):
                return _constant(Fraction(Decimal(self._source(node))))  # It may have many digits.
            case ast.Constant(value=str() | bytes() | int() | float() as value):
                return _constant(_quoted(value))
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return _constant(Listed([self._literal(item, depth + 1) for item in items]))
            case ast.Name():
                return self._named(node)
            case ast.BoolOp(op=op, values=parts):
                truths = (self._truth(part, depth + 1) for part in parts)
                return self._call(node, *_LOGIC[type(op)], *truths)
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=part):
                return self._call(node, "~", operator.invert, self._truth(part, depth + 1))
            case ast.UnaryOp(op=sign, operand=part):
                name, func = _SIGNS[type(sign)]
                return self._call(node, name, partial(signed, func), below(part))
            case ast.BinOp(op=symbol) if type(symbol) in _ARITHMETIC:
                return self._arithmetic(node, below)
            case ast.Compare(left=left, ops=symbols, comparators=others) if all(
                type(symbol) in _COMPARISONS for symbol in symbols
            ):
                tests = [_COMPARISONS[type(symbol)] for symbol in symbols]
                return self._chain(node, compare_all, tests, map(below, [left, *others]))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if (
                name in PLAIN_FUNCTIONS
            ):
                return self._call(node, name, PLAIN_FUNCTIONS[name], *map(below, args))
            case ast.Call(func=ast.Attribute() as method, args=args, keywords=keywords):
                options = {str(x.arg): self._literal(x.value, depth + 1) for x in keywords}
                return self._method(node, method, args, options, below)
            case ast.Attribute():
                return self._method(node, node, [], {}, below)
            case _:
                raise self._unknown(node)

    def _has_fraction(self, node: ast.expr, value: float) -> bool:
        """Whether a literal isn't whole. One that is means the float, as it does in Python."""
        written = Decimal(self._source(node)) if 0 < value < math.inf else Decimal()
        return written != written.to_integral_value()

    def _arithmetic(self, node: ast.expr, below: Callable[[ast.expr], Expression]) -> Expression:
        """Return a run of operators as one call. Python nests it one level for each."""
        first, operators, operands = node, [], []
        while isinstance(first, ast.BinOp) and type(first.op) in _ARITHMETIC:
            operators.append(_ARITHMETIC[type(first.op)])
            operands.append(first.right)
            first = first.left
        if len(operators) > MAX_OPERATORS:
            problem = f"has over {MAX_OPERATORS:,} operators in a row, which is the limit"
            raise error_in(self._source(node), problem, "put some of them in brackets")
        return self._chain(
            node, _calculate_all, operators[::-1], map(below, [first, *operands[::-1]])
        )

    def _unknown(self, node: ast.expr) -> InputError:
        remedy = Phrase("pass {} for anything else", Python("a function"))
        problem = "isn't a column, a literal or an operation that it may use"
        return error_in(self._source(node), problem, remedy)

    def _literal(self, node: ast.expr, depth: int) -> Any:
        if not isinstance(found := self._expression(node, depth), Constant):
            raise error_in(self._source(node), "is a column, where only a literal can stand")
        return found.value

    def _named(self, node: ast.Name) -> Expression:
        name = self._source(node)
        if name.startswith("@"):
            if name[1:] not in self._variables:
                raise error_in(name, "isn't a variable of the calling code", "write its value")
            value = self._variables[name[1:]]
            is_list = pd.api.types.is_list_like(value)
            values = list(value) if is_list else [value]
            if not all(pd.api.types.is_scalar(x) and not is_null(x) for x in values):
                raise error_in(name, "isn't a value or a list of values, with no null")
            return _constant(Listed(list(map(_quoted, values))) if is_list else _quoted(value))
        name = name[1:-1] if name.startswith("`") else name
        if name not in self._names:
            require_columns([name], list(self._names), OWNER)
        return ColumnRef(name, None)

    def _method(
        self,
        node: ast.expr,
        method: ast.Attribute,
        args: list[ast.expr],
        options: dict[str, Any],
        below: Callable[[ast.expr], Expression],
    ) -> Expression:
        owner, path = method.value, _ALIASES.get(method.attr, method.attr)
        if isinstance(accessor := owner, ast.Attribute) and accessor.attr in ("str", "dt"):
            owner, path = accessor.value, f"{accessor.attr}.{path}"
        allowed = _TEXT_OPTIONS if path.startswith("str.") else set()
        if path not in METHODS or options.keys() - allowed:
            raise self._unknown(node)
        if isinstance(column := below(owner), Constant):
            raise self._unknown(node)
        return self._call(node, path, partial(METHODS[path], **options), column, *map(below, args))


def _quoted(value: Any) -> Any:
    return Quoted(value) if isinstance(value, str) else value


def _calculate_all(funcs: Sequence[Callable[..., Any]], value: Value, *others: Value) -> Value:
    for func, other in zip(funcs, others, strict=True):
        value = calculate(func, value, other)
    return value


def _constant(value: Any) -> Constant:
    return Constant(value, None)  # A condition's values have kinds of their own, and no dtype.


def _folded(call: FunctionCall) -> Expression:
    """Return a call as a constant if it reads no column. A number is Python's own again."""
    if call.columns:
        return call
    value = evaluate(call, {})
    if isinstance(value, Quantity) and value.kind == "number" and value.numbers.nulls is None:
        return _constant(value.numbers.item())
    return _constant(value)


def _too_deep(or_else: str = "") -> InputError:
    return InputError(
        f"The condition is nested over {MAX_DEPTH} levels deep{or_else}, which is the limit."
    )
