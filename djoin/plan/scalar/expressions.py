"""The nodes of a scalar expression, such as ``price * qty`` or ``day >= "2026-12-01"``.

One from Dask code is evaluated by the very pandas function that Dask would call, on views of the
columns that it names. So its values and dtypes are pandas' own.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from djoin.kernels.columns.arrays import Dtype


@dataclass(frozen=True, eq=False)
class ColumnRef:
    """The values of a column, in the dtype that they have where the expression was written."""

    column: Any  # A label or, inside a pipeline, a ``ColumnId``.
    dtype: Dtype

    @property
    def columns(self) -> frozenset[Any]:
        return frozenset([self.column])

    def __str__(self) -> str:
        return str(self.column)


@dataclass(frozen=True, eq=False)
class Constant:
    """One value for every row."""

    value: Any
    dtype: Dtype

    @property
    def columns(self) -> frozenset[Any]:
        return frozenset()

    def __str__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False)
class Parameter:
    """A literal that is known only as the query runs: a total, or the values of an ``isin``.

    ``source`` is the expression that Dask computes for it or, inside a plan, the position of that
    among the pipeline's inputs. ``prepare`` is applied to its value once.
    """

    source: Any
    text: str
    prepare: Callable[[Any], Any] | None = None

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class FunctionCall:
    """A function of expressions and literals.

    ``function`` is its name in the table of ``functions``, such as ``<`` or ``str.contains``.
    ``label`` is how the user knows it: the name that it was assigned to, or a condition's text.
    A call that ``may_fail`` raises for some values, so it must see just the rows it was written on.
    """

    function: str
    implementation: Callable[..., Any]
    args: tuple[Any, ...]
    dtype: Dtype
    label: str | None = None
    may_fail: bool = False

    @property
    def children(self) -> list[Expression]:
        """The arguments that aren't literals."""
        return [arg for arg in self.args if isinstance(arg, Expression)]

    @cached_property
    def columns(self) -> frozenset[Any]:
        return columns_of(self.children)

    @cached_property
    def parameters(self) -> frozenset[Parameter]:
        own = (arg for arg in self.args if isinstance(arg, Parameter))
        return frozenset(own).union(*map(parameters_of, self.children))

    @cached_property
    def has_failing_call(self) -> bool:
        return self.may_fail or any(map(can_fail, self.children))

    def __str__(self) -> str:
        if self.label is not None:
            return self.label
        first, *rest = map(_argument_text, self.args)
        if self.function.startswith("np."):
            return f"{self.function}({', '.join([first, *rest])})"
        if self.function[0].isalpha():
            return f"{first}.{self.function}({', '.join(rest)})"
        return f"{first} {self.function} {rest[0]}" if rest else f"{self.function}{first}"


Expression = ColumnRef | Constant | FunctionCall


def columns_of(expressions: Iterable[Expression]) -> frozenset[Any]:
    """Return the columns that any of the expressions reads."""
    return frozenset().union(*(expression.columns for expression in expressions))


def can_fail(expression: Expression) -> bool:
    """Whether any call in the expression may raise for some values."""
    return isinstance(expression, FunctionCall) and expression.has_failing_call


def parameters_of(expression: Expression) -> frozenset[Parameter]:
    """Return the parameters that any call in the expression takes."""
    return expression.parameters if isinstance(expression, FunctionCall) else frozenset()


def substituted(expression: Expression, value_of: Callable[[ColumnRef], Expression]) -> Expression:
    """Return the expression with another in place of each of its columns."""
    result: Expression = _fold(
        expression, value_of, lambda call, args: replace(call, args=args), lambda same: same
    )
    return result


def with_literals(expression: Expression, change: Callable[[Any], Any]) -> Expression:
    """Return the expression with a function applied to each literal that one of its calls takes."""

    def changed(call: FunctionCall, args: tuple[Any, ...]) -> FunctionCall:
        return replace(
            call, args=tuple(x if isinstance(x, Expression) else change(x) for x in args)
        )

    result: Expression = _fold(expression, lambda same: same, changed, lambda same: same)
    return result


def renamed(expression: Expression, columns: Mapping[Any, Any]) -> Expression:
    """Return the expression on other columns, by a map from its own."""
    return substituted(expression, lambda ref: ColumnRef(columns[ref.column], ref.dtype))


def evaluate(
    expression: Expression,
    series_of: Callable[[Any], pd.Series],
    length: int,
    is_given: Callable[[FunctionCall], bool] | None = None,
) -> pd.Series:
    """Return the expression's values for ``length`` rows.

    ``series_of`` gives those of its columns, and of each call that ``is_given``.
    """
    return _fold(
        expression,
        series_of,
        lambda call, args: call.implementation(*args),
        lambda constant: pd.Series(constant.value, pd.RangeIndex(length), constant.dtype),
        is_given,
    )


def _fold(
    expression: Expression,
    of_column: Callable[[Any], Any],
    of_call: Callable[[FunctionCall, tuple[Any, ...]], Any],
    of_constant: Callable[[Constant], Any],
    is_like_column: Callable[[FunctionCall], bool] | None = None,
) -> Any:
    """Compute a value for an expression from its leaves up. A shared part is computed once."""
    done: dict[Expression, Any] = {}

    def visit(node: Any) -> Any:
        if not isinstance(node, Expression):
            return node
        if node not in done:
            if isinstance(node, FunctionCall) and not (is_like_column and is_like_column(node)):
                done[node] = of_call(node, tuple(map(visit, node.args)))
            else:
                done[node] = of_constant(node) if isinstance(node, Constant) else of_column(node)
        return done[node]

    try:
        return visit(expression)
    finally:
        done.clear()  # ``visit`` refers to itself, so this would wait for the cycle collector.


def conjuncts(predicate: Expression) -> list[Expression]:
    """Return the parts that a predicate joins with ``&``."""
    return _joined_by("&", predicate)


def disjuncts(predicate: Expression) -> list[Expression]:
    """Return the parts that a predicate joins with ``|``."""
    return _joined_by("|", predicate)


def _joined_by(function: str, predicate: Expression) -> list[Expression]:
    if isinstance(predicate, FunctionCall) and predicate.function == function:
        parts = predicate.args
        if all(isinstance(p, Expression) and pd.api.types.is_bool_dtype(p.dtype) for p in parts):
            return [found for part in parts for found in _joined_by(function, part)]
    return [predicate]


def all_of(predicates: Iterable[Expression]) -> Expression:
    """Return one or more predicates joined with ``&``."""
    return _joined("&", operator.and_, list(predicates))


def any_of(predicates: Iterable[Expression]) -> Expression:
    """Return one or more predicates joined with ``|``."""
    return _joined("|", operator.or_, list(predicates))


def _joined(function: str, join: Callable[..., Any], parts: list[Expression]) -> Expression:
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2  # A balanced tree, so that a long list doesn't recurse deeply.
    first, second = _joined(function, join, parts[:half]), _joined(function, join, parts[half:])
    if first.dtype == second.dtype:
        return FunctionCall(function, join, (first, second), first.dtype)
    return FunctionCall(function, partial(_as_masked, join), (first, second), pd.BooleanDtype())


def _as_masked(join: Callable[..., Any], first: pd.Series, second: pd.Series) -> pd.Series:
    """Join Booleans of two dtypes. pandas can't join a masked one with Arrow's nulls."""
    return join(first.astype("boolean"), second.astype("boolean"))


def rejects_nulls(predicate: Expression) -> bool:
    """Whether the predicate drops a row in which all of its columns are missing."""
    if parameters_of(predicate):
        return False
    try:
        found = evaluate(predicate, lambda ref: pd.Series(dtype=ref.dtype).reindex([0]), 1)
    except (TypeError, ValueError):
        return False
    return not found.to_numpy(bool, na_value=False)[0]


def _argument_text(arg: Any) -> str:
    if isinstance(arg, FunctionCall) and arg.label is None and not arg.function[0].isalpha():
        return f"({arg})"
    if isinstance(arg, Expression):
        return str(arg)
    if isinstance(arg, Sized) and not isinstance(arg, str | bytes | type):
        return f"{len(arg):,} value{'' if len(arg) == 1 else 's'}"
    return repr(str(arg)) if isinstance(arg, pd.Timestamp) else repr(arg)
