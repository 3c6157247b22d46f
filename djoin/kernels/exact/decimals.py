"""Arithmetic on Arrow decimals of up to 38 digits, which is exact or raises.

A result has the type that Arrow gives it. Where that would have over 38 digits, Arrow raises
whatever the values are. Here it then has 38, and only a value that needs more raises.

A decimal's *units* are its digits as one integer, such as 1999 for 19.99. Arrow holds them in two
words, the lower first. While the lower word is enough, as it is for money, one loop does the work.
"""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import arrow_type, contiguous, from_pandas
from djoin.kernels.compiled import Array, empty, fixed_values, loop, read_only
from djoin.kernels.exact.rationals import Rationals

MOST_DIGITS = 38
WORD_DIGITS = 18  # One word holds any number of this many digits.
_QUOTIENT_PLACES = 6  # The places that a quotient has at least, beyond those of its dividend.
_FEWEST_ROWS = 1000  # Fewer aren't worth loading the loop for.
_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}
_BY_ARROW = {"+": pc.add, "-": pc.subtract, "*": pc.multiply}
_RESULTS = {"+": "sum", "-": "difference", "*": "product", "/": "quotient"}


def is_short_decimal(type_: pa.DataType | None) -> bool:
    """Whether a type is a decimal of the kind that this module calculates with."""
    if type_ is None or not pa.types.is_decimal(type_):
        return False
    return bool(type_.bit_width <= 128 and 0 <= type_.scale <= type_.precision)


def with_exact_decimals(func: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """Call an arithmetic function of pandas', with this module's arithmetic for any decimals.

    pandas still aligns the operands, names the result, and calculates with all other types.
    """
    result = func(*(_with_arrays(_ExactArray, x) for x in operands), **options)
    return _with_arrays(pd.arrays.ArrowExtensionArray, result)


def calculate(symbol: str, left: pa.Array, right: pa.Array) -> pa.Array:
    """Apply ``+``, ``-``, ``*`` or ``/`` to decimals or integers. One row stands for a constant."""
    type_ = _result_type(symbol, left.type, right.type)
    if symbol == "/":
        return _quotients(left, right, type_)
    if max(len(left), len(right)) >= _FEWEST_ROWS:
        result = _in_one_word(symbol, left, right, type_)
        if result is not None:
            return result
    return _in_four_words(symbol, left, right, type_)


def _result_type(symbol: str, left: pa.DataType, right: pa.DataType) -> pa.DataType:
    """Return the type of an operation's result, given those of its operands."""
    whole, scale = _digits_needed(symbol, left, right)
    if symbol == "/" and whole + scale > MOST_DIGITS:
        least = min(_places(left) + _QUOTIENT_PLACES, MOST_DIGITS)
        scale = max(MOST_DIGITS - whole, min(scale, least))
    if scale > MOST_DIGITS:
        raise too_many_digits(_RESULTS[symbol], scale)
    return pa.decimal128(min(whole + scale, MOST_DIGITS), scale)


def too_many_digits(result: str, scale: int) -> OverflowError:
    return OverflowError(
        f"A {result} of decimals needs over {MOST_DIGITS} digits, with {scale} after the point. "
        'Round them and cast them to fewer places, or use astype("float64").'
    )


def words_of_decimals(column: pa.Array) -> Array:
    """Return the two words of each value's units, in one flat array. A null's are arbitrary."""
    wide = pa.decimal128(column.type.precision, column.type.scale)
    return read_only(fixed_values(column if column.type == wide else column.cast(wide), np.int64))


def decimals_of_units(units: Array, nulls: Array, type_: pa.DataType) -> pa.Array:
    """Return the decimals with these units, which are int64 or Python's integers."""
    whole = pa.decimal128(MOST_DIGITS)
    column = pa.array(units, whole if units.dtype == object else None, mask=nulls).cast(whole)
    return column.view(pa.decimal128(MOST_DIGITS, type_.scale)).cast(type_)


def _places(type_: pa.DataType) -> int:
    return int(getattr(type_, "scale", 0))


def _precision(type_: pa.DataType) -> int:
    if pa.types.is_decimal(type_):
        return int(type_.precision)
    return _INTEGER_DIGITS[type_.bit_width] + bool(type_ == pa.uint64())


def _digits_needed(symbol: str, left: pa.DataType, right: pa.DataType) -> tuple[int, int]:
    """Return the digits before and after the point that Arrow gives a result."""
    places, other_places = _places(left), _places(right)
    whole, other_whole = _precision(left) - places, _precision(right) - other_places
    if symbol == "*":
        return whole + other_whole + 1, places + other_places
    if symbol == "/":
        return whole + other_places, max(4, places + other_whole + 1)
    return max(whole, other_whole) + 1, max(places, other_places)


def _in_one_word(
    symbol: str, left: pa.Array, right: pa.Array, type_: pa.DataType
) -> pa.Array | None:
    """Add, subtract or multiply in int64, or return None if the values may be too large."""
    length, sides = max(len(left), len(right)), (left, right)
    factors = [1 if symbol == "*" else 10 ** (type_.scale - _places(x.type)) for x in sides]
    if max(factors) >= 2**63 or pa.uint64() in (left.type, right.type):
        return None
    words = empty(2 * length)
    signed = -factors[1] if symbol == "-" else factors[1]
    operands = *_operand(left), factors[0], *_operand(right), signed
    largest = [
        (int(bits) + 1) * factor
        for bits, factor in zip(_combine(*operands, symbol == "*", words), factors, strict=True)
    ]
    if (operator.mul if symbol == "*" else operator.add)(*largest) >= 2**63:
        return None
    valid = [x.is_valid() for x in sides if x.null_count]
    if any(len(x) < length for x in valid):
        return pa.nulls(length, type_)
    bitmap = pc.and_(valid[0], valid[-1]).buffers()[1] if valid else None
    return pa.Array.from_buffers(type_, length, [bitmap, pa.py_buffer(words)])


def _operand(column: pa.Array) -> tuple[Array, int, int]:
    """Return a column's words, the step from row to row, and 1 if it has upper words."""
    if pa.types.is_decimal(column.type):
        return words_of_decimals(column), 2 * (len(column) > 1), 1
    return read_only(fixed_values(column.cast(pa.int64()), np.int64)), int(len(column) > 1), 0


@loop
def _combine(
    left: Array,
    left_step: int,
    left_upper: int,
    left_factor: int,
    right: Array,
    right_step: int,
    right_upper: int,
    right_factor: int,
    multiplies: bool,
    out: Array,
) -> tuple[int, int]:
    """Fill ``out`` with the products, or else with the sums of the values times their factors.

    They may have wrapped. So this returns, for each side, a number that no magnitude passes by
    more than 1. It is huge if a value needs its upper word.
    """
    left_bits = right_bits = left_wide = right_wide = 0
    for row in range(len(out) >> 1):
        i, j = row * left_step, row * right_step
        a, b = left[np.uint64(i)], right[np.uint64(j)]
        left_bits |= a ^ (a >> 63)
        right_bits |= b ^ (b >> 63)
        left_wide |= left[np.uint64(i + left_upper)] ^ (a >> 63)
        right_wide |= right[np.uint64(j + right_upper)] ^ (b >> 63)
        value = a * b if multiplies else a * left_factor + b * right_factor
        out[np.uint64(2 * row)], out[np.uint64(2 * row + 1)] = value, value >> 63
    if (left_wide and left_upper) or (right_wide and right_upper):
        return 2**63 - 1, 2**63 - 1
    return left_bits, right_bits


def _in_four_words(symbol: str, left: pa.Array, right: pa.Array, type_: pa.DataType) -> pa.Array:
    """Add, subtract or multiply in Arrow's 256 bits, which hold any two operands' product."""
    ours, theirs = (
        _wide_units(x, 0 if symbol == "*" else type_.scale - _places(x.type)) for x in (left, right)
    )
    found = _BY_ARROW[symbol](*_broadcast(ours, theirs))
    try:
        return found.view(pa.decimal256(76, type_.scale)).cast(type_)
    except pa.ArrowInvalid:
        raise too_many_digits(_RESULTS[symbol], type_.scale) from None


def _wide_units(column: pa.Array, zeros: int) -> pa.Array:
    """Return the units with some zeros appended. Their type claims one digit, so Arrow goes on."""
    return column.cast(pa.decimal256(76, _places(column.type) + zeros)).view(pa.decimal256(1))


def _quotients(left: pa.Array, right: pa.Array, type_: pa.DataType) -> pa.Array:
    """Divide, and cut the digits beyond the type's last place, as Arrow does."""
    if sum(_digits_needed("/", left.type, right.type)) <= MOST_DIGITS:
        found = pc.divide(*_broadcast(left, right))
        if _are_quotients(found, left, right):  # Arrow's long division is wrong for a few values.
            return found
    dividends, divisors = Rationals.of_column(left), Rationals.of_column(right)
    present = pc.and_(*_broadcast(left.is_valid(), right.is_valid())).to_numpy(False)
    if (present & (divisors.numerators == 0)).any():
        raise pa.ArrowInvalid("Divide by zero")
    exact = dividends * Rationals.of_values([10**type_.scale]) / divisors
    units = abs(exact).floor().numerators * np.sign(exact.numerators)
    if (np.abs(units[present]) >= 10**MOST_DIGITS).any():
        raise too_many_digits("quotient", type_.scale)
    return decimals_of_units(units, ~present, type_)


def _are_quotients(found: pa.Array, left: pa.Array, right: pa.Array) -> bool:
    """Whether each quotient leaves a remainder from 0 to below its divisor."""
    zeros = found.type.scale + _places(right.type) - _places(left.type)
    dividends, divisors = pc.abs(_wide_units(left, zeros)), pc.abs(_wide_units(right, 0))
    taken = pc.multiply(*_broadcast(pc.abs(_wide_units(found, 0)), divisors)).view(divisors.type)
    rests = pc.subtract(*_broadcast(dividends, taken)).view(divisors.type)
    fits = pc.and_(pc.less(*_broadcast(rests, divisors)), pc.not_equal(pc.sign(rests), -1))
    return bool(pc.all(fits, min_count=0).as_py())


def _broadcast(left: pa.Array, right: pa.Array) -> tuple[Any, Any]:
    if len(left) == len(right):
        return left, right
    return (left[0], right) if len(left) == 1 else (left, right[0])


def _as_operand(value: Any) -> pa.Array | None:
    """Return a pandas array or a number as Arrow, or None unless it is of decimals or integers."""
    if isinstance(value, int | np.integer | Decimal) and not isinstance(value, bool):
        if not isinstance(value, Decimal):
            value = int(value) if abs(int(value)) < 2**63 else Decimal(int(value))
        column = pa.array([value]) if Decimal(value).is_finite() else pa.nulls(1)
    elif isinstance(value, pd.api.extensions.ExtensionArray | np.ndarray) and value.ndim == 1:
        if arrow_type(value.dtype) is None:
            return None
        column = contiguous(from_pandas(pd.Series(value, copy=False)))
    else:
        return None
    return column if is_short_decimal(column.type) or pa.types.is_integer(column.type) else None


def _method(name: str, symbol: str, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        ours, theirs = contiguous(self.__arrow_array__()), _as_operand(other)
        if theirs is None or (hasattr(other, "__len__") and len(theirs) != len(ours)):
            return getattr(pd.arrays.ArrowExtensionArray(ours), name)(other)
        operands = (theirs, ours) if is_reflected else (ours, theirs)
        return _ExactArray(calculate(symbol, *operands))

    return method


class _ExactArray(pd.arrays.ArrowExtensionArray):  # type: ignore[misc]
    """pandas' array of decimals, for the length of one call, with exact arithmetic."""

    __add__, __radd__ = _method("__add__", "+"), _method("__radd__", "+", True)
    __sub__, __rsub__ = _method("__sub__", "-"), _method("__rsub__", "-", True)
    __mul__, __rmul__ = _method("__mul__", "*"), _method("__rmul__", "*", True)
    __truediv__, __rtruediv__ = _method("__truediv__", "/"), _method("__rtruediv__", "/", True)


def _with_arrays(kind: type[Any], value: Any) -> Any:
    """Return a Series or a frame with its decimals in arrays of this class."""
    if isinstance(value, pd.DataFrame):
        value = value.copy(deep=False)
        for i in np.flatnonzero([is_short_decimal(arrow_type(x)) for x in value.dtypes]):
            value.isetitem(i, _with_arrays(kind, value.iloc[:, i]).array)
    elif isinstance(value, pd.Series) and is_short_decimal(arrow_type(value.dtype)):
        array = kind(value.array.__arrow_array__())
        return pd.Series(array, value.index, name=value.name, copy=False)
    return value
