"""The parser of a text condition, which is in the syntax of ``DataFrame.query``.

Python parses the text, but nothing runs it. Each part becomes an expression only if it is a column,
a literal, an operator, or one of the functions listed here. Each is tried on no rows, so that an
error comes at the call and names the part.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from djoin.errors import DJoinError, InputError
from djoin.frame.condition import operators
from djoin.frame.condition.operators import call_method, kind_of_dtype, null_if_null
from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.columns.values import is_null, kind_of, plain
from djoin.messages import Message, Phrase, Python
from djoin.plan.expressions import Call, ColumnRef, Constant, Expression
from djoin.storage.source import require_columns

OWNER = "The join that the condition sees"

# Quoted text, and then what isn't Python: a name in backticks, a variable, ``&`` and ``|``.
_TOKEN = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`[^`]*`|@\w+|\w+|.""", re.DOTALL)
_AS_PYTHON = {"&": " and ", "|": " or ", "\n": " ", "\r": " ", "#": "?"}

_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = re.compile(r"abs|sqrt|exp(m1)?|log(10|1p)?|floor|ceil|(arc)?(sin|cos|tan)h?|arctan2")
_TEXT_TESTS = re.compile(r"str\.(contains|startswith|endswith|match|fullmatch)")
_METHODS = re.compile(
    r"isna|isnull|notna|notnull|abs|round|fillna|str\.(lower|upper|[lr]?strip|len|slice)"
    r"|dt\.(year|quarter|month|days?|dayofweek|weekday|dayofyear|hour|minute|second|date|time"
    r"|normalize|total_seconds)"
)
_DAYS_AND_TIMES = {"date", "naive time"}


class Parser:
    """The parser of one text. It has each name's dtype, and the variables that ``@`` may name."""

    def __init__(
        self, text: str, dtypes: Mapping[str, Dtype], variables: Mapping[str, Any]
    ) -> None:
        self._text, self._dtypes, self._variables = text.strip(), dtypes, variables
        self._python = b""
        self._positions: list[int] = []  # In the text, for each byte of the Python.
        for token in _TOKEN.finditer(self._text):
            is_name = len(token[0]) > 1 and token[0][0] in "`@"
            part = (
                " _ "[not self._python :] if is_name else _AS_PYTHON.get(token[0], token[0])
            ).encode(errors="replace")
            self._python += part
            self._positions += [token.start()] * len(part)
        self._ends = {token.start(): token.end() for token in _TOKEN.finditer(self._text)}

    def parse(self) -> Expression:
        """Return the condition, as an expression whose columns are names."""
        if not self._text:
            raise InputError("The condition is empty.")
        try:
            return self._truth(ast.parse(self._python.decode(), mode="eval").body)
        except SyntaxError as error:
            at = len(self._python.decode()[: max(0, (error.offset or 0) - 1)].encode())
            place = self._text[self._positions[min(at, len(self._positions) - 1)] :]
            cause = f"The condition {self._text!r} can't be parsed at {place!r}."
            advice = "compare with ==, combine with and, or and not, and put a name in `backticks`"
            raise InputError(Message(cause, f"{advice} if it has spaces or marks")) from None
        except (RecursionError, MemoryError):
            raise InputError("The condition is nested too deeply to parse.") from None

    def _source(self, node: ast.expr) -> str:
        last = self._positions[(node.end_col_offset or 1) - 1]
        return self._text[self._positions[node.col_offset] : self._ends.get(last)]

    def _error(self, node: ast.expr, problem: str, *remedies: str | Phrase) -> InputError:
        return InputError(
            Message(f"In the condition, {self._source(node)!r} {problem}.", *remedies)
        )

    def _truth(self, node: ast.expr) -> Expression:
        found = self._value(node)
        if isinstance(found, bool | np.bool_):
            return Constant(found, np.dtype(bool))
        dtype = getattr(found, "dtype", None) if isinstance(found, Expression) else None
        if dtype is None or not (pd.api.types.is_bool_dtype(dtype) or dtype == np.dtype(object)):
            what = "" if dtype is None else f" but {dtype}"
            raise self._error(node, f"isn't boolean{what}", "compare it with something")
        assert isinstance(found, Expression)
        return found

    def _value(self, node: ast.expr) -> Any:
        """Return a part as an expression, a literal or a list of literals."""
        try:
            return self._translated(node)
        except DJoinError:
            raise
        except (
            TypeError,
            ValueError,
            AttributeError,
            ArithmeticError,
            NotImplementedError,
        ) as error:
            raise self._error(node, f"can't be worked out: {str(error).rstrip('.')}") from error

    def _translated(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=None):
                raise self._error(node, "equals nothing", "test for null with .isna()")
            case ast.Constant(value=str() | bytes() | int() | float() as value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return list(map(self._literal, items))
            case ast.Name():
                return self._named(node)
            case ast.BoolOp(op=op, values=parts):
                func = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(partial(_logical, func), map(self._truth, parts))
            case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=part):
                return _logical(operator.invert, self._truth(part))
            case ast.UnaryOp(op=sign, operand=part):
                return _call(
                    partial(operators.arithmetic, _ARITHMETIC[type(sign)]), self._value(part)
                )
            case ast.BinOp(left=left, op=symbol, right=right) if type(symbol) in _ARITHMETIC:
                return _calculated(_ARITHMETIC[type(symbol)], self._value(left), self._value(right))
            case ast.Compare(left=left, ops=symbols, comparators=others):
                pairs = zip(symbols, pairwise(map(self._value, [left, *others])), strict=True)
                return reduce(_both, (self._compared(node, x, *pair) for x, pair in pairs))
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if _FUNCTIONS.fullmatch(
                name
            ):
                return _call(
                    partial(operators.arithmetic, getattr(np, name)), *map(self._value, args)
                )
            case ast.Call(func=ast.Attribute() as method, args=args, keywords=keywords):
                options = {str(x.arg): self._literal(x.value) for x in keywords}
                return self._method(node, method, args, options)
            case ast.Attribute():
                return self._method(node, node, [], {})
            case _:
                raise self._unknown(node)

    def _unknown(self, node: ast.expr) -> InputError:
        remedy = Phrase("pass {} for anything else", Python("a function"))
        return self._error(
            node, "isn't a column, a literal or an operation that it may use", remedy
        )

    def _literal(self, node: ast.expr) -> Any:
        if isinstance(found := self._value(node), Expression):
            raise self._error(node, "is a column, where only a literal can stand")
        return found

    def _named(self, node: ast.Name) -> Any:
        name = self._source(node)
        if name.startswith("@"):
            if name[1:] not in self._variables:
                raise self._error(node, "isn't a variable of the calling code", "write its value")
            value = self._variables[name[1:]]
            values = list(value) if pd.api.types.is_list_like(value) else [value]
            if not all(pd.api.types.is_scalar(x) and not is_null(x) for x in values):
                raise self._error(node, "isn't a value or a list of values, with no null")
            return values if pd.api.types.is_list_like(value) else value
        name = name[1:-1] if name.startswith("`") else name
        require_columns([name], list(self._dtypes), OWNER)
        column, dtype = ColumnRef(name, self._dtypes[name]), self._dtypes[name]
        is_unordered = isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered
        return _call(operators.without_categories, column) if is_unordered else column

    def _compared(self, node: ast.expr, symbol: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(symbol, ast.Is | ast.IsNot):
            raise self._unknown(node)
        if isinstance(symbol, ast.In | ast.NotIn) or isinstance(right, list):
            if isinstance(symbol, ast.In | ast.Eq):
                return self._is_in(node, left, right)
            if isinstance(symbol, ast.NotIn | ast.NotEq):
                return _logical(operator.invert, self._is_in(node, left, right))
        left, right = _beside(right, left), _beside(left, right)
        self._require_alike(node, left, right)
        return _call(partial(null_if_null, _COMPARISONS[type(symbol)]), left, right)

    def _is_in(self, node: ast.expr, column: Any, values: Any) -> Any:
        if not (isinstance(column, Expression) and isinstance(values, list)):
            raise self._error(node, "must test a column against a list of values")
        values = [_beside(column, value) for value in values]
        for value in values:
            self._require_alike(node, column, value)
        return _call(partial(null_if_null, pd.Series.isin), column, values)

    def _require_alike(self, node: ast.expr, *parts: Any) -> None:
        """Raise if two kinds never match, where pandas would just find them unequal."""
        left, right = (
            kind_of_dtype(x.dtype) if isinstance(x, Expression) else kind_of(plain(x))
            for x in parts
        )
        if left and right and left != right and {left, right} != _DAYS_AND_TIMES:
            raise self._error(node, f"compares {left} with {right}", "give both one type")

    def _method(
        self, node: ast.expr, method: ast.Attribute, args: list[ast.expr], options: dict[str, Any]
    ) -> Any:
        owner, path = method.value, method.attr
        if isinstance(accessor := owner, ast.Attribute) and accessor.attr in ("str", "dt"):
            owner, path = accessor.value, f"{accessor.attr}.{path}"
        is_known = (
            path in ("isin", "between") or _TEXT_TESTS.fullmatch(path) or _METHODS.fullmatch(path)
        )
        if not is_known or not isinstance(column := self._value(owner), Expression):
            raise self._unknown(node)
        if path == "isin" and len(args) == 1 and not options:
            return self._is_in(node, column, self._value(args[0]))
        if path == "between" and len(args) == 2 and not options:
            bounds = zip((ast.GtE(), ast.LtE()), map(self._value, args), strict=True)
            return _both(*(self._compared(node, x, column, bound) for x, bound in bounds))
        if path in ("isin", "between") or options.keys() - {"case", "regex", "na"}:
            raise self._unknown(node)
        func = partial(call_method, path, options)
        if path == "fillna":
            return _call(func, column, *(_beside(column, self._value(x)) for x in args))
        literals = [tuple(x) if isinstance(x, list) else x for x in map(self._literal, args)]
        is_test = _TEXT_TESTS.fullmatch(path) and "na" not in options
        return _call(partial(null_if_null, func) if is_test else func, column, *literals)


def _beside(other: Any, value: Any) -> Any:
    return operators.literal_for(other.dtype, value) if isinstance(other, Expression) else value


def _calculated(func: Callable[..., Any], left: Any, right: Any) -> Any:
    """Return a sum, a product or the like. Text beside a time is a length of time, or a time."""
    if isinstance(left, Expression) and left.dtype.kind in "mM" and isinstance(right, str):
        with suppress(ValueError):
            right = pd.Timedelta(right)
    return _call(partial(operators.arithmetic, func), left, _beside(left, right))


def _logical(func: Callable[..., Any], *parts: Any) -> Any:
    truths = (x if isinstance(x, Expression) else Constant(x, np.dtype(bool)) for x in parts)
    return _call(partial(operators.logical, func), *truths)


_both = partial(_logical, operator.and_)


def _call(func: Callable[..., Any], *args: Any) -> Any:
    """Return the expression for a function's result, or the result if it reads no column."""
    found = func(*(pd.Series(dtype=x.dtype) if isinstance(x, Expression) else x for x in args))
    if not any(isinstance(x, Expression) for x in args):
        return found
    return Call("condition", func, args, found.dtype)
