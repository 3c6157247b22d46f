"""What follows from a predicate that is made with ``&`` and ``|``.

A filter keeps the rows for which its predicate is true, and neither false nor null. In pandas'
logic ``a & b`` is true just when both are, and ``a | b`` when either is. So nulls need no care
here, as long as nothing below a ``~`` is rewritten.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from djoin.plan.scalar.expressions import (
    ColumnRef,
    Constant,
    Expression,
    FunctionCall,
    all_of,
    any_of,
    can_fail,
    conjuncts,
    disjuncts,
)


def factored(predicate: Expression) -> list[Expression]:
    """Return a predicate's conjuncts, with the common factors of each OR taken out of it.

    ``(a & b) | (a & c)`` gives ``a`` and ``b | c``.
    """
    return [factor for part in conjuncts(predicate) for factor in _factors(part)]


def _factors(predicate: Expression) -> list[Expression]:
    branches = [conjuncts(branch) for branch in disjuncts(predicate)]
    if len(branches) == 1 or can_fail(predicate):
        return [predicate]
    common = [x for x in branches[0] if all(_is_among(x, branch) for branch in branches[1:])]
    if not common:
        return [predicate]
    rests = [[x for x in branch if not _is_among(x, common)] for branch in branches]
    # A branch with nothing left is true, and so is the whole OR.
    return [*common, any_of(map(all_of, rests))] if all(rests) else common


def implied_on(
    predicate: Expression, is_allowed: Callable[[frozenset[Any]], bool]
) -> Expression | None:
    """Return a predicate on allowed columns that holds wherever this one does, if there is one.

    For the columns of ``a`` and ``c``, ``(a & b) | (c & d)`` gives ``a | c``.
    """
    if is_allowed(predicate.columns) and not can_fail(predicate):
        return predicate
    if len(parts := conjuncts(predicate)) > 1:
        known = [x for part in parts if (x := implied_on(part, is_allowed))]
        return all_of(known) if known else None
    if len(parts := disjuncts(predicate)) > 1:
        known = [x for part in parts if (x := implied_on(part, is_allowed))]
        return any_of(known) if len(known) == len(parts) else None
    return None


def _is_among(expression: Expression, others: list[Expression]) -> bool:
    return any(_is_alike(expression, other) for other in others)


def _is_alike(first: Any, second: Any) -> bool:
    """Whether two expressions, or two of their parts, are sure to mean the same."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_is_alike, first, second))
    if isinstance(first, ColumnRef):
        return bool(first.column == second.column and first.dtype == second.dtype)
    if isinstance(first, FunctionCall | Constant | partial | dict):
        return _is_alike(_parts(first), _parts(second))
    # Equal values may still differ, as 0.0 and -0.0 do.
    return bool(pd.api.types.is_scalar(first)) and repr(first) == repr(second)


def _parts(value: FunctionCall | Constant | partial[Any] | dict[Any, Any]) -> tuple[Any, ...]:
    if isinstance(value, FunctionCall):
        return value.function, value.args, value.implementation
    if isinstance(value, Constant):
        return value.value, value.dtype
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    return tuple(value.items())
