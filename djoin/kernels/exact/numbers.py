"""Columns of numbers of any type, and the rules for where a float meets an exact number.

- Beside a decimal, a float is the number that it prints as, and the result is exact.
- Beside any other exact number, arithmetic is in float64, as in Python. It raises if that number is
  so large that a float would change its whole part.
- A comparison never rounds a whole number.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.loose import EXACT_IN_FLOAT
from djoin.kernels.columns.printed import widened_as_printed
from djoin.kernels.compiled import Array
from djoin.kernels.exact.rationals import BinaryFunction, Rationals, either, take

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)


@dataclass(frozen=True)
class Floats:
    """A column of float64 values, with NaN for null. ``is_narrow`` says that they were float32."""

    values: Array
    is_narrow: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def __neg__(self) -> Floats:
        return replace(self, values=-self.values)

    def __abs__(self) -> Floats:
        return replace(self, values=np.abs(self.values))

    @property
    def nulls(self) -> Array | None:
        mask: Array = np.isnan(self.values)
        return mask if mask.any() else None

    def take(self, rows: Array) -> Floats:
        return replace(self, values=take(self.values, rows))

    def item(self) -> Any:
        """Return the one value of a constant."""
        return float(self.values[0])

    def nearest_floats(self) -> Array:
        return self.values

    def printed(self) -> Array:
        """Return the float64 values that print as these did in their own type."""
        if not self.is_narrow:
            return self.values
        found: Array = widened_as_printed(pa.array(self.values.astype(np.float32))).to_numpy()
        return found


Numbers: TypeAlias = Rationals | Floats


def numbers_of(column: pa.Array) -> Numbers:
    """Return an Arrow column of booleans, integers, floats or decimals."""
    if not pa.types.is_floating(column.type):
        return Rationals.of_column(column)
    values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return Floats(values, is_narrow=column.type == pa.float32())


def as_rationals(numbers: Numbers) -> Rationals:
    """Return exact numbers as they are, and floats as the numbers that they print as."""
    return Rationals.of_floats(numbers.printed()) if isinstance(numbers, Floats) else numbers


def compare(test: BinaryFunction, left: Numbers, right: Numbers) -> Array:
    """Return a comparison's result for each row, which is arbitrary for a null."""
    if isinstance(left, Floats):
        if isinstance(right, Floats):
            return np.asarray(test(left.values, right.values))
        return compare(lambda ours, theirs: test(theirs, ours), right, left)
    if isinstance(right, Rationals) or not left.is_finite:
        return left.compared(test, as_rationals(right))
    nearest, floats = left.nearest_floats(), _beside(left, right)
    found: Array = test(nearest, floats)
    # Rounding keeps the order, so only numbers that became equal need another look.
    ties = nearest == floats
    if not left.is_decimal:
        ties &= np.abs(floats) >= EXACT_IN_FLOAT if left.is_whole else floats == np.floor(floats)
    if len(rows := np.flatnonzero(ties)):
        found[rows] = left.take(rows).compared(test, Rationals.of_floats(take(floats, rows)))
    return found


def calculate(func: BinaryFunction, left: Numbers, right: Numbers) -> Numbers:
    """Apply an arithmetic operator. Dividing by zero gives null."""
    pair = _alike(left, right)
    is_root = func is operator.pow and not (isinstance(right, Rationals) and right.is_whole)
    if isinstance(pair[0], Rationals) and not is_root:
        exact: Rationals = func(*pair)
        return exact
    first, second = (x.nearest_floats() for x in pair)
    with np.errstate(all="ignore"):
        values = func(first, second)
    if func is operator.pow:  # IEEE 754 makes 1 of NaN**0 and 1**NaN.
        undefined = np.isnan(first) | np.isnan(second) | ((first == 0) & (second < 0))
        return Floats(np.where(undefined, np.nan, values))
    return Floats(np.where(second == 0, np.nan, values) if func in _DIVISIONS else values)


def approximate(func: Callable[..., Array], *operands: Numbers) -> Floats:
    """Apply one of NumPy's functions whose result no fraction holds, such as a square root."""
    with np.errstate(all="ignore"):
        return Floats(func(*(x.nearest_floats() for x in operands)))


def floor(numbers: Numbers) -> Numbers:
    return numbers.floor() if isinstance(numbers, Rationals) else approximate(np.floor, numbers)


def rounded(numbers: Numbers, places: int) -> Numbers:
    """Round to that many decimal places. A half goes to the even neighbour."""
    if isinstance(numbers, Rationals):
        return numbers.rounded(places)
    return Floats(np.round(numbers.printed(), places))


def filled(numbers: Numbers, other: Numbers) -> Numbers:
    """Return the numbers, with the other's in place of their nulls."""
    first, second = _alike(numbers, other)
    present = np.ones(len(first), bool) if first.nulls is None else ~first.nulls
    if isinstance(first, Rationals) and isinstance(second, Rationals):
        return first.where(present, second)
    is_narrow = isinstance(first, Floats) and first.is_narrow and isinstance(other, Rationals)
    return Floats(np.where(present, first.nearest_floats(), second.nearest_floats()), is_narrow)


def beyond(left: Numbers, right: Numbers, tolerance: Any) -> Array:
    """Return a mask of the rows whose numbers, as they print, are further apart than a tolerance.

    An infinity is beyond any tolerance, and a null's result is arbitrary.
    """
    limit = Rationals.of_values([tolerance])
    if isinstance(left, Rationals) and isinstance(right, Rationals):
        return abs(left - right).compared(operator.gt, limit)
    first, second = (
        x.printed() if isinstance(x, Floats) else x.nearest_floats() for x in (left, right)
    )
    with np.errstate(all="ignore"):
        excess = np.abs(first - second) - float(tolerance)
        error = 4 * (np.spacing(np.abs(first)) + np.spacing(np.abs(second)))
        found: Array = ~(excess <= 0)
        rows = np.flatnonzero(np.abs(excess) <= error)
    if len(rows):
        found[rows] = beyond(
            as_rationals(left.take(rows)), as_rationals(right.take(rows)), tolerance
        )
    return found


class NumberSet:
    """A list of exact numbers, against which a column is tested as by ``==``."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._listed = Rationals.of_values(values)
        self._fractions = set(self._listed.fractions()) - {None}
        self._infinities = [float(x) for x in values if x in (np.inf, -np.inf)]
        self._stored: dict[int | None, Array] = {}  # As a column with this denominator holds them.

    def contains(self, numbers: Numbers) -> Array:
        """Return a mask of the rows that equal one of the numbers. A null's is arbitrary."""
        if isinstance(numbers, Floats):
            return np.isin(numbers.printed(), self._as_stored(None))
        shared = numbers.denominators
        if isinstance(shared, int) and shared and numbers.numerators.dtype != object:
            return np.isin(numbers.numerators, self._as_stored(shared))
        pairs = zip(numbers.fractions(), numbers.numerators.tolist(), strict=True)
        return np.array(
            [
                sign * np.inf in self._infinities if x is None else x in self._fractions
                for x, sign in pairs
            ],
            bool,
        )

    def _as_stored(self, denominator: int | None) -> Array:
        """Return the numerators over a denominator that fit int64, or for None the floats."""
        if denominator not in self._stored:
            fractions: Any = self._fractions
            if denominator is None:
                floats = [float(x) for x in fractions if _has_float(x)]
                self._stored[None] = np.array([*floats, *self._infinities], np.float64)
            else:
                scaled = (x * denominator for x in fractions)
                whole = [int(x) for x in scaled if x.denominator == 1 and -(2**63) <= x < 2**63]
                self._stored[denominator] = np.array(whole, np.int64)
        return self._stored[denominator]


def _has_float(value: Fraction) -> bool:
    """Whether a number compares equal to its nearest float. A whole float equals only itself."""
    return abs(value) < 2**1024 and (float(value) == value or not float(value).is_integer())


def _beside(exact: Rationals, floats: Floats) -> Array:
    """Return floats as they count beside exact numbers. Integers can't tell 4.35 from 4.3499999."""
    return floats.values if exact.is_whole and not exact.is_decimal else floats.printed()


def _alike(left: Numbers, right: Numbers) -> tuple[Numbers, Numbers]:
    """Return two operands both as exact numbers or both as floats."""
    if isinstance(left, Floats) and isinstance(right, Rationals):
        second, first = _alike(right, left)
        return first, second
    if not (isinstance(left, Rationals) and isinstance(right, Floats)):
        return left, right
    if left.is_decimal:
        return left, as_rationals(right)
    nearest = left.nearest_floats()
    rows = np.flatnonzero(np.abs(nearest) >= EXACT_IN_FLOAT)
    if len(rows):
        large = left.take(rows)
        changed = large.compared(operator.ne, Rationals.of_floats(nearest[rows]))
        if changed.any():
            value = large.floor().numerators[np.argmax(changed)]
            raise ArithmeticError(f"{value} meets a float, and no float holds it exactly")
    values = _beside(left, right)
    return Floats(nearest), Floats(values, right.is_narrow and values is right.values)


def nulls_of(left: Numbers, right: Numbers) -> Array | None:
    """Return a mask of the rows in which either is null, or None if there are none."""
    return either(left.nulls, right.nulls)
