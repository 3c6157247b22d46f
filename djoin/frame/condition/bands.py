"""The inequalities of a text condition by which an index can rule out pairs untested.

``abs(paid - booked) <= '3D'`` has two: ``paid - booked - 3D <= 0`` and its mirror. So has
``start <= time < end``. They are worked out in floats, with a margin, so they may pass a few pairs
too many but never too few. The exact condition then tests those that pass.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from djoin.frame.condition.parts import operators_of
from djoin.frame.condition.values import (
    POINTS_IN_TIME,
    Quantity,
    Quoted,
    Stored,
    text_as_times,
    typed,
)
from djoin.kernels.columns.arrays import arrow_type
from djoin.kernels.compiled import Array
from djoin.kernels.exact.numbers import Floats, Numbers
from djoin.kernels.keys.domains import kind_of_type
from djoin.plan.scalar.expressions import ColumnRef, Constant, Expression, FunctionCall
from djoin.plan.spec import LEFT, Side

_MOST_TERMS = 8
# The most that rounding can change a sum of that many terms, as a share of their sizes.
_MARGIN, _MARGIN_OF_FLOAT32 = 2.0**-46, 2.0**-22
_HUGE = 1e300  # A sum of larger floats may overflow.
_ORDERS = {operator.lt: 1, operator.le: 1, operator.gt: -1, operator.ge: -1}

_Terms = list[tuple[int, Any]]  # A sum, as each column's name or constant after its sign.


@dataclass(frozen=True)
class Inequality:
    """The claim that a sum of some columns and constants, each with a sign, is at most 0."""

    columns: Sequence[tuple[int, str]]
    constants: Sequence[tuple[int, Quantity]]

    def least(self, side: Side, columns: Mapping[str, Stored], length: int) -> Array:
        """Return a float at or below one side's share of the sum, given that side's columns.

        It is infinite where a null keeps the row from passing. The constants count as the left's.
        """
        terms = [(sign, _quantity(columns[x])) for sign, x in self.columns if x in columns]
        total, size, nulls = np.zeros(length), np.zeros(length), np.zeros(length, bool)
        margin = _MARGIN
        with np.errstate(all="ignore"):
            for sign, term in [*terms, *(self.constants if side == LEFT else ())]:
                values = _as_floats(term.numbers)
                total += values if sign > 0 else -values
                size += np.abs(values)
                margin = _MARGIN_OF_FLOAT32 if getattr(term.numbers, "is_narrow", 0) else margin
                nulls = nulls if (own := term.numbers.nulls) is None else nulls | own
            total -= margin * size
        total[~(size < _HUGE)] = -np.inf
        return np.where(nulls, np.inf, total)


def band_of(
    parts: Sequence[Expression], described: Mapping[str, Stored], sides: Mapping[str, Side]
) -> list[Inequality]:
    """Return two inequalities that limit a pair from both ends, or else one, or none."""
    found = [
        inequality
        for part in parts
        for terms in _sums_at_most_zero(part)
        if (inequality := _inequality(terms, described))
        if len({sides[name] for _, name in inequality.columns}) == 2
    ]

    def on_left(inequality: Inequality) -> int:
        return sum(sign for sign, name in inequality.columns if sides[name] == LEFT)

    def shared_columns(pair: Sequence[Inequality]) -> int:
        return len({name for _, name in pair[0].columns} & {name for _, name in pair[1].columns})

    opposed = [pair for pair in combinations(found, 2) if on_left(pair[0]) * on_left(pair[1]) < 0]
    return list(max(opposed, key=shared_columns, default=found[:1]))


def _sums_at_most_zero(part: Expression) -> Iterator[_Terms]:
    """Give sums that are at most 0 wherever a part of a condition is true."""
    if not isinstance(part, FunctionCall) or not isinstance(call := part.args[0], FunctionCall):
        return
    if call.function == "between" and len(call.args) == 3:
        tests, operands = [operator.le] * 2, [call.args[1], call.args[0], call.args[2]]
    elif call.function in ("<", "<=", ">", ">=", "chain"):
        tests, operands = operators_of(call), list(call.args)
    else:
        return
    for test, pair in zip(tests, pairwise(operands), strict=True):
        low, high = pair[:: _ORDERS.get(test, 1)]
        is_absolute = isinstance(low, FunctionCall) and low.function == "abs"
        for sign in (1, -1) if is_absolute else (1,):
            ours, theirs = _terms(low.args[0] if is_absolute else low, sign), _terms(high, -1)
            if test in _ORDERS and ours and theirs:
                yield ours + theirs


def _terms(operand: Expression, sign: int) -> _Terms | None:
    """Return an operand as a sum of columns and constants, or None if it is anything else."""
    if isinstance(operand, ColumnRef | Constant):
        return [(sign, operand)]
    if operand.function not in ("+", "-", "chain") or len(operand.args) < 2:
        return None
    found: _Terms = []
    for func, part in zip([operator.add, *operators_of(operand)], operand.args, strict=True):
        own = _terms(part, sign if func is operator.add else -sign)
        if own is None or func not in (operator.add, operator.sub):
            return None
        found += own
    return found


def _inequality(terms: _Terms, described: Mapping[str, Stored]) -> Inequality | None:
    """Return the inequality of a sum, if all of its terms are numbers, times or durations."""
    columns = [(sign, x.column) for sign, x in terms if isinstance(x, ColumnRef)]
    literals = [(sign, x.value) for sign, x in terms if isinstance(x, Constant)]
    constants = [
        (sign, typed(x.duration if isinstance(x, Quoted) and not x.isdecimal() else x))
        for sign, x in literals
    ]
    if len(terms) > _MOST_TERMS or not all(
        isinstance(x, Quantity) and x.kind in ("number", "duration") for _, x in constants
    ):
        return None
    kinds = [(sign, kind_of_type(arrow_type(described[x].dtype))) for sign, x in columns]
    # Text holds times if a duration lies between two columns of it.
    has_duration = any(x.kind == "duration" for _, x in constants)
    points = (*POINTS_IN_TIME, "text") if has_duration and len(columns) == 2 else POINTS_IN_TIME
    own = {kind for _, kind in kinds}
    # Beside a zone, a date stands for its midnight there.
    is_one_scale = "zoned time" not in own or not own & {"date", "text"}
    is_balanced = sum(sign for sign, kind in kinds if kind in points) == 0
    fits = own <= {"number", "duration", *points} and is_one_scale and is_balanced
    return Inequality(columns, constants) if fits else None


def _quantity(column: Stored) -> Quantity:
    found: Quantity = typed(column)
    return text_as_times(found) if isinstance(found, Stored) else found


def _as_floats(numbers: Numbers) -> Array:
    if isinstance(numbers, Floats):
        return numbers.values
    return np.asarray(numbers.numerators, np.float64) / np.asarray(numbers.denominators, np.float64)
