"""Columns of exact fractions, whose arithmetic neither wraps nor rounds.

Each operation first bounds its result by the largest of its operands. It then runs on int64 if that
is safe, and otherwise on Python's integers, which is much slower.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.loose import EXACT_IN_FLOAT, as_integers
from djoin.kernels.columns.printed import as_printed
from djoin.kernels.compiled import Array, fixed_values

MAX_DIGITS = 1000
_TOO_LARGE = 10**MAX_DIGITS
_FLOAT_DIGITS = 15  # No two numbers of this many digits have the same nearest float64.

Integers = Any  # An array of int64 or of Python's integers, or one integer for every row.
BinaryFunction = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Rationals:
    """A column of fractions. One with a single row stands for a constant.

    A denominator is positive, or 0 for an infinity, which can only be compared. A null's value is
    arbitrary. ``is_decimal`` says that a decimal column went into the values.
    """

    numerators: Array
    denominators: Integers = 1
    nulls: Array | None = None
    is_decimal: bool = False

    @staticmethod
    def of_column(column: pa.Array) -> Rationals:
        """Return an Arrow column of booleans, integers or decimals."""
        column = as_integers(column)
        nulls = column.is_null().to_numpy(zero_copy_only=False) if column.null_count else None
        if pa.types.is_decimal(column.type):
            scale = column.type.scale
            digits = _multiplied(_unscaled(column, nulls), 10 ** max(0, -scale))
            return Rationals(digits, 10 ** max(0, scale), nulls, is_decimal=True)
        values = fixed_values(column.cast(pa.int64(), safe=False), np.int64)
        values = values if nulls is None else np.where(nulls, 0, values)
        if column.type == pa.uint64() and values.min(initial=0) < 0:
            values = values.view(np.uint64).astype(object)
        return Rationals(values, 1, nulls)

    @staticmethod
    def of_values(values: Sequence[Any], is_decimal: bool = False) -> Rationals:
        """Return Python's numbers, with None for null. A float is the number that it prints as."""
        ratios = [(0, 1) if value is None else _ratio(value) for value in values]
        numerators, denominators = (
            _narrowed(np.array([ratio[i] for ratio in ratios], object)) for i in range(2)
        )
        nulls = np.array([value is None for value in values], bool)
        is_uniform = len(values) and (denominators == denominators[0]).all()
        shared = int(denominators[0]) if is_uniform else denominators
        return Rationals(numerators, shared, nulls if nulls.any() else None, is_decimal)

    @staticmethod
    def of_floats(values: Array) -> Rationals:
        """Return the numbers that float64 values print as, with null for NaN."""
        nulls = np.isnan(values)
        values = np.where(nulls, 0, values)
        largest = float(np.abs(values).max(initial=0))
        for scale in (10**places for places in range(0, _FLOAT_DIGITS, 2)):
            if largest * scale >= 10**_FLOAT_DIGITS:
                break
            if ((digits := np.rint(values * scale)) / scale == values).all():
                return Rationals(digits.astype(np.int64), scale, nulls if nulls.any() else None)
        return replace(Rationals.of_values(values.tolist()), nulls=nulls if nulls.any() else None)

    def __len__(self) -> int:
        return len(self.numerators)

    @property
    def is_whole(self) -> bool:
        """Whether the values are integers by their type, and not merely by chance."""
        return isinstance(self.denominators, int) and self.denominators == 1

    @property
    def is_finite(self) -> bool:
        return bool(np.all(self.denominators != 0))

    def take(self, rows: Array) -> Rationals:
        """Return the rows with these numbers. A constant stays as it is."""
        parts = self.numerators, self.denominators, self.nulls
        numerators, denominators, nulls = (take(part, rows) for part in parts)
        return Rationals(numerators, denominators, nulls, self.is_decimal)

    def fractions(self) -> list[Fraction | None]:
        """Return the values as Python's fractions, with None for an infinity."""
        pairs = (x.tolist() for x in np.broadcast_arrays(self.numerators, self.denominators))
        return [Fraction(n, d) if d else None for n, d in zip(*pairs, strict=True)]

    def item(self) -> Any:
        """Return the one value of a constant that is finite."""
        return int(self.numerators[0]) if self.is_whole else self.fractions()[0]

    def nearest_floats(self) -> Array:
        """Return the float64 nearest to each value, with NaN for null."""
        self._require_finite()
        numerators, denominators = self.numerators, self.denominators
        if not self.is_whole and max(_largest(numerators), _largest(denominators)) > EXACT_IN_FLOAT:
            numerators = numerators.astype(object)  # Only Python divides these with one rounding.
        values = np.asarray(numerators if self.is_whole else numerators / denominators, np.float64)
        return values if self.nulls is None else np.where(self.nulls, np.nan, values)

    def compared(self, test: BinaryFunction, other: Rationals) -> Array:
        """Return a comparison's result for each row, which is arbitrary for a null."""
        ours, theirs = _over_one_denominator(self, other)
        found = np.asarray(test(ours, theirs), bool)
        if self.is_finite or other.is_finite:
            return found
        both_infinite = (self.denominators == 0) & (other.denominators == 0)
        return np.where(both_infinite, test(self.numerators, other.numerators), found)

    def __neg__(self) -> Rationals:
        return replace(self, numerators=_multiplied(self.numerators, -1))

    def __abs__(self) -> Rationals:
        return replace(self, numerators=np.abs(_multiplied(self.numerators, -1)))

    def __add__(self, other: Rationals) -> Rationals:
        return self._summed(operator.add, other)

    def __sub__(self, other: Rationals) -> Rationals:
        return self._summed(operator.sub, other)

    def __mul__(self, other: Rationals) -> Rationals:
        numerators = _multiplied(self.numerators, other.numerators)
        return self._with(other, numerators, _multiplied(self.denominators, other.denominators))

    def __truediv__(self, other: Rationals) -> Rationals:
        other._require_finite()
        return self * other._inverted()

    def __floordiv__(self, other: Rationals) -> Rationals:
        return (self / other).floor()

    def __mod__(self, other: Rationals) -> Rationals:
        other = other._without_zeros()
        ours, theirs = _over_one_denominator(self, other)
        return self._with(other, ours % theirs, _common_denominator(self, other))

    def __pow__(self, exponents: Rationals) -> Rationals:
        """Raise the values to powers that are whole."""
        nulls = either(self.nulls, exponents.nulls)
        powers = exponents.numerators if nulls is None else np.where(nulls, 0, exponents.numerators)
        base = self.where(powers >= 0, self._inverted()) if (powers < 0).any() else self
        powers = np.abs(_multiplied(powers, -1))
        return base._with(
            exponents, *(_power(x, powers) for x in (base.numerators, base.denominators))
        )

    def floor(self) -> Rationals:
        self._require_finite()
        whole = _calculated(operator.floordiv, self.numerators, self.denominators, max)
        return replace(self, numerators=whole, denominators=1)

    def rounded(self, places: int) -> Rationals:
        """Round to that many decimal places. A half goes to the even neighbour, as in Python."""
        unit = Rationals.of_values([10]) ** Rationals.of_values([-places])
        raised = self / unit + Rationals.of_values([Fraction(1, 2)])
        whole = raised.floor()
        goes_back = raised.compared(operator.eq, whole) & (whole.numerators % 2 == 1)
        return (whole - Rationals(goes_back.astype(np.int64))) * unit

    def where(self, mask: Array, other: Rationals) -> Rationals:
        """Return these values in the rows of the mask, and the other's in the rest."""
        numerators, denominators, nulls = (
            np.where(mask, *map(_as_array, pair))
            for pair in (
                (self.numerators, other.numerators),
                (self.denominators, other.denominators),
                (either(self.nulls, np.zeros(1, bool)), either(other.nulls, np.zeros(1, bool))),
            )
        )
        is_whole, is_decimal = self.is_whole and other.is_whole, self.is_decimal or other.is_decimal
        return Rationals(numerators, 1 if is_whole else denominators, nulls, is_decimal)

    def _summed(self, func: BinaryFunction, other: Rationals) -> Rationals:
        numerators = _calculated(func, *_over_one_denominator(self, other), operator.add)
        return self._with(other, numerators, _common_denominator(self, other))

    def _with(self, other: Rationals, numerators: Integers, denominators: Integers) -> Rationals:
        """Return the result of an operation on these values and the other's."""
        self._require_finite()
        other._require_finite()
        for part in (numerators, denominators):
            if _as_array(part).dtype == object and _largest(part) >= _TOO_LARGE:
                raise _too_many_digits()
        nulls = either(self.nulls, other.nulls)
        length = np.broadcast_shapes(np.shape(numerators), np.shape(denominators))
        return Rationals(
            np.broadcast_to(numerators, length),
            denominators,
            None if nulls is None else np.broadcast_to(nulls, length),
            self.is_decimal or other.is_decimal,
        )

    def _without_zeros(self) -> Rationals:
        """Return the values as divisors: null in place of each zero."""
        zeros = np.asarray(self.numerators == 0, bool)
        if not zeros.any():
            return self
        nonzero = np.where(zeros, 1, self.numerators)
        return replace(self, numerators=nonzero, nulls=either(self.nulls, zeros))

    def _inverted(self) -> Rationals:
        divisors = self._without_zeros()
        signs = np.where(divisors.numerators < 0, -1, 1)
        denominators = _multiplied(divisors.numerators, signs)
        return replace(
            divisors,
            numerators=_multiplied(signs, self.denominators),
            denominators=int(denominators[0]) if len(self) == 1 else denominators,
        )

    def _require_finite(self) -> None:
        if not self.is_finite:
            raise ArithmeticError("an infinity has no exact value to calculate with")


def either(first: Array | None, second: Array | None) -> Array | None:
    """Return the union of two masks, where None is a mask of no rows."""
    return first if second is None else second if first is None else first | second


def take(values: Any, rows: Array) -> Any:
    """Return some rows of an array. What stands for every row is returned as it is."""
    return values[rows] if np.size(values) > 1 else values


def _ratio(value: Any) -> tuple[int, int]:
    if value in (math.inf, -math.inf):
        return (1 if value > 0 else -1), 0
    value = as_printed(value)
    # A Decimal of a few digits may have an exponent that would fill the memory.
    if hasattr(value, "adjusted") and abs(value.adjusted()) > MAX_DIGITS:
        raise _too_many_digits()
    numerator, denominator = value.as_integer_ratio()
    if max(abs(numerator), denominator) >= _TOO_LARGE:
        raise _too_many_digits()
    return numerator, denominator


def _too_many_digits() -> OverflowError:
    return OverflowError(f"a number would have over {MAX_DIGITS:,} digits, which is the limit")


def _unscaled(column: pa.Array, nulls: Array | None) -> Array:
    """Return a decimal column's digits as integers. Arrow holds each in words, the lowest first."""
    if column.type.byte_width < 16:
        column = column.cast(pa.decimal128(column.type.precision, column.type.scale))
    words = fixed_values(column, np.int64).reshape(-1, column.type.byte_width // 8)
    words = words if nulls is None else np.where(nulls[:, None], 0, words)
    if (words[:, 1:] == words[:, :1] >> 63).all():
        return words[:, 0]
    digits: Array = words[:, -1].astype(object)
    for word in words.T[-2::-1]:
        digits = (digits << 64) + word.astype(np.uint64).astype(object)
    return digits


def _largest(values: Integers) -> int:
    """Return the largest magnitude."""
    if isinstance(values, int):
        return abs(values)
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def _as_array(values: Integers) -> Array:
    if isinstance(values, int):
        return np.array([values], np.int64 if abs(values) < 2**63 else object)
    return np.asarray(values)


def _narrowed(values: Array) -> Array:
    return values.astype(np.int64) if _largest(values) < 2**63 else values


def _calculated(
    func: BinaryFunction, first: Integers, second: Integers, bound: BinaryFunction
) -> Integers:
    """Apply an operator to integers. ``bound`` gives its largest result from its operands'."""
    if isinstance(first, int) and isinstance(second, int):
        return func(first, second)
    sizes = _largest(first), _largest(second)
    dtype = np.int64 if max(bound(*sizes), *sizes) < 2**63 else object
    return func(*(_as_array(x).astype(dtype, copy=False) for x in (first, second)))


def _multiplied(first: Integers, second: Integers) -> Integers:
    if isinstance(second, int) and second == 1:
        return first
    return _calculated(operator.mul, first, second, operator.mul)


def _power(bases: Integers, powers: Array) -> Integers:
    if isinstance(bases, int) and bases == 1:
        return 1
    if _largest(bases).bit_length() * _largest(powers) < 63:
        return _as_array(bases).astype(np.int64) ** powers.astype(np.int64)
    bases, powers = np.broadcast_arrays(_as_array(bases).astype(object), powers.astype(object))
    least_bits = (np.frompyfunc(int.bit_length, 1, 1)(bases) - 1) * powers
    if least_bits.max(initial=0) > _TOO_LARGE.bit_length():
        raise _too_many_digits()
    return bases**powers


def _shared_factor(first: Rationals, second: Rationals) -> int:
    """Return a divisor of both denominators. It is the greatest where finding that is cheap."""
    if isinstance(first.denominators, int) and isinstance(second.denominators, int):
        return math.gcd(first.denominators, second.denominators) or 1
    return 1


def _common_denominator(first: Rationals, second: Rationals) -> Integers:
    return _multiplied(first.denominators, second.denominators // _shared_factor(first, second))


def _over_one_denominator(first: Rationals, second: Rationals) -> tuple[Array, Array]:
    """Return both sides' numerators over their common denominator."""
    shared = _shared_factor(first, second)
    return (
        _multiplied(first.numerators, second.denominators // shared),
        _multiplied(second.numerators, first.denominators // shared),
    )
