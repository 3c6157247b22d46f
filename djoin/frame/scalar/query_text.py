"""The text of ``DataFrame.query`` and ``DataFrame.eval`` as expressions, with pandas' meaning.

That meaning isn't always a mask's: ``name != "a"`` is ``~name.isin(["a"])``, which keeps the nulls.
Dask has already run the text on an empty frame, so it is valid and its types fit. Anything that
isn't understood here is left to pandas.
"""

import ast
import datetime as dt
import operator
import re
from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat.row_operations import RowOperation, listed_values, pandas_method, ufunc_operation
from djoin.kernels.exact.series import TESTS
from djoin.plan.scalar.expressions import Expression, FunctionCall
from djoin.plan.scalar.functions import APPROXIMATE, value_kind

ColumnLookup = Callable[[str], Expression | None]
CallMaker = Callable[[RowOperation], Expression | None]

# Quoted text, and then what isn't Python: a name in backticks, a variable, ``&`` and ``|``.
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|@\w+|[&|]""")
_STAND_IN = "_djoin_name_"
_PANDAS_GLOBALS = {"Timestamp", "datetime", "list", "tuple", "inf", "Inf"}
_OPERATORS: Mapping[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.And: ("&", operator.and_),
    ast.Or: ("|", operator.or_),
    ast.Not: ("~", operator.invert),
    ast.Invert: ("~", operator.invert),
    ast.USub: ("-", operator.neg),
}
_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_FUNCTIONS = (*APPROXIMATE, "abs", "floor", "ceil")
_ALIASES = {"isnull": "isna", "notnull": "notna"}
_METHODS = ("isna", "notna", "abs", "round", "between", "fillna")


def parsed(options: Mapping[str, Any], column: ColumnLookup, call: CallMaker) -> Expression | None:
    """Return the expression of a text that assigns nothing. ``options`` are the method's."""
    try:
        label, found = _QueryReader(options, column, call).statement(options["expr"])
    except _UnknownTextError:
        return None
    return found if label is None else None


def parsed_assignments(
    options: Mapping[str, Any], column: ColumnLookup, call: CallMaker
) -> dict[str, Expression] | None:
    """Return the columns that the lines of an ``eval`` assign. A line may read earlier ones."""
    assigned: dict[str, Expression] = {}
    try:
        reader = _QueryReader(options, lambda name: assigned.get(name) or column(name), call)
        for line in filter(str.strip, options["expr"].splitlines()):
            label, found = reader.statement(line)
            if label is None:
                return None
            assigned[label] = found
    except _UnknownTextError:
        return None
    return assigned


class _UnknownTextError(Exception):
    """The text has a part that can't be translated."""


class _QueryReader:
    """The reader of one call's text. A part gives an expression, or a literal."""

    def __init__(self, options: Mapping[str, Any], column: ColumnLookup, call: CallMaker) -> None:
        is_plain = options.keys() <= {"expr", "local_dict", "engine"}
        if not is_plain or options.get("engine") not in (None, "python"):
            raise _UnknownTextError
        self._variables = options.get("local_dict") or {}
        self._column, self._make = column, call
        self._names: dict[str, str] = {}  # What each stand-in was in the text.

    def statement(self, text: str) -> tuple[str | None, Expression]:
        """Return the label that a line assigns to, if any, and its value."""
        try:
            body = ast.parse(_TOKEN.sub(self._as_python, text.strip())).body
        except SyntaxError:
            raise _UnknownTextError from None
        match body:
            case [ast.Expr(value=value)]:
                return None, self._expression(value)
            case [ast.Assign(targets=[ast.Name(id=label)], value=value)] if not (
                label in self._names or label in _PANDAS_GLOBALS
            ):
                return label, self._expression(value)
            case _:
                raise _UnknownTextError

    def _as_python(self, token: re.Match[str]) -> str:
        if token[0][0] in "`@":
            self._names[name := f"{_STAND_IN}{len(self._names)}"] = token[0]
            return name
        return {"&": " and ", "|": " or "}.get(token[0], token[0])

    def _call(self, name: str, func: Callable[..., Any], *args: Any) -> Expression:
        if (found := self._make(RowOperation(name, func, args))) is None:
            raise _UnknownTextError
        return found

    def _expression(self, node: ast.expr) -> Expression:
        if not isinstance(found := self._value(node), Expression):
            raise _UnknownTextError
        return found

    def _literal(self, node: ast.expr) -> Any:
        if isinstance(found := self._value(node), Expression):
            raise _UnknownTextError
        return found

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items) if not any(
                isinstance(item, ast.Name)
                for item in items  # For those, pandas uses ``==``.
            ):
                return list(map(self._literal, items))
            case ast.Name(id=name):
                return self._named(self._names.get(name, name))
            case ast.BoolOp(op=symbol, values=parts):
                join = partial(self._call, *_OPERATORS[type(symbol)])
                return reduce(join, map(self._expression, parts))
            case ast.UnaryOp(op=symbol, operand=part) if type(symbol) in _OPERATORS:
                return self._applied(*_OPERATORS[type(symbol)], self._value(part))
            case ast.BinOp(left=left, op=symbol, right=right) if type(symbol) in _OPERATORS:
                operands = self._value(left), self._value(right)
                return self._applied(*_OPERATORS[type(symbol)], *operands)
            case ast.Compare(left=left, ops=symbols, comparators=others):
                pairs = pairwise(map(self._value, [left, *others]))
                tests = (self._compared(x, *pair) for x, pair in zip(symbols, pairs, strict=True))
                return reduce(partial(self._call, "&", operator.and_), tests)
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if (
                name in _FUNCTIONS and not self._column(name)
            ):
                text, func, _ = ufunc_operation(getattr(np, name), ())
                return self._call(text, func, *map(self._value, args))
            case ast.Call(func=ast.Attribute() as method, args=args, keywords=keywords):
                options = {str(x.arg): self._literal(x.value) for x in keywords}
                return self._method(method, list(map(self._value, args)), options)
            case ast.Attribute(value=ast.Attribute(attr="dt")):
                return self._method(node, [], {})
            case _:
                raise _UnknownTextError

    def _named(self, name: str) -> Any:
        if name.startswith("@") and name[1:] in self._variables:
            return self._variables[name[1:]]
        is_column = name[0] != "@" and name.strip("`") not in _PANDAS_GLOBALS
        if not is_column or (found := self._column(name.strip("`"))) is None:
            raise _UnknownTextError
        return found

    def _applied(self, name: str, func: Callable[..., Any], *operands: Any) -> Any:
        """Return a call of an operator, or its result if it is one on plain numbers."""
        if all(type(x) in (int, float) for x in operands):
            return func(*operands)
        is_narrow = any(isinstance(x, Expression) and x.dtype == np.float32 for x in operands)
        if is_narrow and any(isinstance(x, np.generic) for x in operands):
            raise _UnknownTextError  # pandas rounds some of those to 32 bits.
        return self._call(name, func, *operands)

    def _compared(self, symbol: ast.cmpop, left: Any, right: Any) -> Expression:
        column, other = (left, right) if isinstance(left, Expression) else (right, left)
        if not isinstance(column, Expression):
            raise _UnknownTextError
        is_membership = isinstance(symbol, ast.In | ast.NotIn)
        if is_membership or (
            isinstance(symbol, ast.Eq | ast.NotEq) and isinstance(other, str | list)
        ):
            # pandas compares a computed number with text as a mask does.
            is_computed = isinstance(column, FunctionCall) and value_kind(column.dtype) != "text"
            if (is_computed and not is_membership) or (
                column is right and not isinstance(other, str | list)
            ):
                raise _UnknownTextError
            found = self._is_in(column, [other] if isinstance(other, str) else other)
            is_negated = isinstance(symbol, ast.NotIn | ast.NotEq)
            return self._call("~", operator.invert, found) if is_negated else found
        if type(symbol) not in _COMPARISONS:
            raise _UnknownTextError
        if issubclass(column.dtype.type, dt.datetime | np.datetime64):
            # pandas makes a Timestamp of any literal here, also of 2026.
            if isinstance(other, str):
                left, right = (pd.Timestamp(x) if x is other else x for x in (left, right))
            elif not isinstance(other, Expression | dt.datetime):
                raise _UnknownTextError
        name = _COMPARISONS[type(symbol)]
        found = self._applied(name, TESTS[name], left, right)
        assert isinstance(found, Expression)
        return found

    def _is_in(self, column: Expression, values: Any) -> Expression:
        if (listed := listed_values(values)) is None:
            raise _UnknownTextError
        return self._call("isin", pandas_method("isin"), column, listed)

    def _method(self, node: ast.Attribute, args: list[Any], options: dict[str, Any]) -> Expression:
        owner, path = node.value, _ALIASES.get(node.attr, node.attr)
        if isinstance(accessor := owner, ast.Attribute) and accessor.attr in ("str", "dt"):
            owner, path = accessor.value, f"{accessor.attr}.{path}"
        elif path == "isin" and len(args) == 1 and not options:
            return self._is_in(self._expression(owner), args[0])
        elif path not in _METHODS or options:
            raise _UnknownTextError
        if path == "between" and len(args) == 2:
            args.append("both")
        return self._call(path, pandas_method(path, **options), self._expression(owner), *args)
