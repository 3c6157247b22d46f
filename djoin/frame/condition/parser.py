"""The parser of a text condition, which is in the syntax of ``DataFrame.query``.

Python parses the text, but nothing runs it. Each part becomes a term only if it is a column, a
literal, an operator, or one of the functions and methods that ``methods`` lists.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import pandas as pd

from djoin.errors import InputError
from djoin.frame.condition.arithmetic import calculate, signed
from djoin.frame.condition.comparisons import Listed, compare_all, lacks
from djoin.frame.condition.methods import FUNCTIONS, METHODS
from djoin.frame.condition.operands import as_truth
from djoin.frame.condition.terms import Apply, Fold, Literal, Name, Term, error_in, shortened
from djoin.frame.condition.values import Quantity, Quoted, Value
from djoin.kernels.columns.values import is_null
from djoin.kernels.exact.rationals import MAX_DIGITS
from djoin.messages import Message, Phrase, Python
from djoin.storage.source import require_columns

OWNER = "The join that the condition sees"
MAX_DEPTH = 50
MAX_OPERATORS = 1000  # In one run of arithmetic. Python itself parses about three times as many.

# Quoted text, and then what isn't Python: a name in backticks, a variable, ``&`` and ``|``.
_TOKEN = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`[^`]*`|@\w+|\w+|.""", re.DOTALL)
_AS_PYTHON = {"&": " and ", "|": " or ", "\n": " ", "\r": " ", "#": "?"}

_COMPARISONS: Mapping[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: operator.contains,
    ast.NotIn: lacks,
}
_ARITHMETIC: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_SIGNS: Mapping[type, Callable[..., Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos}
_TEXT_OPTIONS = {"case", "regex", "na"}


class Parser:
    """The parser of one text. It has the columns' names, and the variables that ``@`` may name.

    ``used`` collects the names that the text reads.
    """

    def __init__(self, text: str, names: Collection[str], variables: Mapping[str, Any]) -> None:
        self._text, self._names, self._variables = text.strip(), names, variables
        self.used: set[str] = set()
        self._python = bytearray()
        self._positions: list[int] = []  # In the text, for each byte of the Python.
        self._ends: dict[int, int] = {}
        for token in _TOKEN.finditer(self._text):
            is_name = len(token[0]) > 1 and token[0][0] in "`@"
            part = (
                " _ "[not self._python :] if is_name else _AS_PYTHON.get(token[0], token[0])
            ).encode(errors="replace")
            self._python += part
            self._positions += [token.start()] * len(part)
            self._ends[token.start()] = token.end()
            if len(token[0]) > MAX_DIGITS and token[0][0].isdigit():
                raise error_in(token[0], f"has over {MAX_DIGITS:,} digits, which is the limit")

    def parse(self) -> Term:
        """Return the condition as a term that gives a ``Truth``."""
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

    def _apply(self, node: ast.expr, func: Callable[..., Value], *operands: Term) -> Term:
        return _folded(Apply(func, operands, shortened(self._source(node))), operands)

    def _truth(self, node: ast.expr, depth: int) -> Term:
        return self._apply(node, as_truth, self._term(node, depth))

    def _term(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise _too_deep()
        below = partial(self._term, depth=depth + 1)
        match node:
            case ast.Constant(value=None):
                raise error_in(self._source(node), "equals nothing", "test for null with .isna()")
            case ast.Constant(value=float() as value) if self._has_fraction(node, value):
                return Literal(Fraction(Decimal(self._source(node))))  # It may have many digits.
            case ast.Constant(value=str() | bytes() | int() | float() as value):
                return Literal(_quoted(value))
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return Literal(Listed([self._literal(item, depth + 1) for item in items]))
            case ast.Name():
                return self._named(node)
            case ast.BoolOp(op=op, values=parts):
                first, *rest = (self._truth(part, depth + 1) for part in parts)
                func = operator.and_ if isinstance(op, ast.And) else operator.or_
                return Fold(first, [(func, term) for term in rest], "")
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=part):
                return self._apply(node, operator.invert, self._truth(part, depth + 1))
            case ast.UnaryOp(op=sign, operand=part):
                return self._apply(node, partial(signed, _SIGNS[type(sign)]), below(part))
            case ast.BinOp(op=symbol) if type(symbol) in _ARITHMETIC:
                return self._arithmetic(node, below)
            case ast.Compare(left=left, ops=symbols, comparators=others) if all(
                type(symbol) in _COMPARISONS for symbol in symbols
            ):
                tests = partial(compare_all, [_COMPARISONS[type(x)] for x in symbols])
                return self._apply(node, tests, *map(below, [left, *others]))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name in FUNCTIONS:
                return self._apply(node, FUNCTIONS[name], *map(below, args))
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

    def _arithmetic(self, node: ast.expr, below: Callable[[ast.expr], Term]) -> Term:
        """Return a run of operators as one term. Python nests it one level for each."""
        source, steps = shortened(self._source(node)), []
        while isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            steps.append((partial(calculate, _ARITHMETIC[type(node.op)]), node.right))
            node = node.left
        if len(steps) > MAX_OPERATORS:
            problem = f"has over {MAX_OPERATORS:,} operators in a row, which is the limit"
            raise error_in(source, problem, "put some of them in brackets")
        first, terms = below(node), [(func, below(operand)) for func, operand in reversed(steps)]
        return _folded(Fold(first, terms, source), [first, *(term for _, term in terms)])

    def _unknown(self, node: ast.expr) -> InputError:
        remedy = Phrase("pass {} for anything else", Python("a function"))
        problem = "isn't a column, a literal or an operation that it may use"
        return error_in(self._source(node), problem, remedy)

    def _literal(self, node: ast.expr, depth: int) -> Any:
        if not isinstance(found := self._term(node, depth), Literal):
            raise error_in(self._source(node), "is a column, where only a literal can stand")
        return found.value

    def _named(self, node: ast.Name) -> Term:
        name = self._source(node)
        if name.startswith("@"):
            if name[1:] not in self._variables:
                raise error_in(name, "isn't a variable of the calling code", "write its value")
            value = self._variables[name[1:]]
            is_list = pd.api.types.is_list_like(value)
            values = list(value) if is_list else [value]
            if not all(pd.api.types.is_scalar(x) and not is_null(x) for x in values):
                raise error_in(name, "isn't a value or a list of values, with no null")
            return Literal(Listed(list(map(_quoted, values))) if is_list else _quoted(value))
        name = name[1:-1] if name.startswith("`") else name
        if name not in self._names:
            require_columns([name], list(self._names), OWNER)
        self.used.add(name)
        return Name(name)

    def _method(
        self,
        node: ast.expr,
        method: ast.Attribute,
        args: list[ast.expr],
        options: dict[str, Any],
        below: Callable[[ast.expr], Term],
    ) -> Term:
        owner, path = method.value, method.attr
        if isinstance(accessor := owner, ast.Attribute) and accessor.attr in ("str", "dt"):
            owner, path = accessor.value, f"{accessor.attr}.{path}"
        allowed = _TEXT_OPTIONS if path.startswith("str.") else set()
        if path not in METHODS or options.keys() - allowed:
            raise self._unknown(node)
        if isinstance(column := below(owner), Literal):
            raise self._unknown(node)
        return self._apply(node, partial(METHODS[path], **options), column, *map(below, args))


def _quoted(value: Any) -> Any:
    return Quoted(value) if isinstance(value, str) else value


def _folded(term: Term, operands: Sequence[Term]) -> Term:
    """Return a term as a literal if it reads no column. A number is Python's own again."""
    if not all(isinstance(operand, Literal) for operand in operands):
        return term
    value = term.evaluate({})
    if isinstance(value, Quantity) and value.kind == "number" and value.numbers.nulls is None:
        return Literal(value.numbers.item())
    return Literal(value)


def _too_deep(or_else: str = "") -> InputError:
    return InputError(
        f"The condition is nested over {MAX_DEPTH} levels deep{or_else}, which is the limit."
    )
