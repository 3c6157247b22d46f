"""Check that floats which were parsed from text still hold all of that text's digits.

A float *keeps* a numeral's digits if printing it to the same decimal place gives them back. Any
numeral of up to 15 digits passes, and so does whatever a program printed from a float.
"""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cache

import numpy as np
import pyarrow as pa

from djoin.kernels.compiled import Array, fixed_values, loop, read_only, text_buffers

_ZERO, _NINE, _POINT, _MINUS, _LOWER_E, _UPPER_E = b"09.-eE"
_ALWAYS_KEPT, _MOST_IN_A_WORD = 15, 19
_POWERS = 250  # Scaling by a higher power of ten could overflow.


def first_rounded(numerals: pa.Array, floats: pa.Array) -> int | None:
    """Return the position of the first numeral whose float doesn't keep its digits, or None."""
    for at in _in_doubt(numerals, floats):
        if (text := numerals[at].as_py()) is not None and not _keeps(text, floats[at].as_py()):
            return at
    return None


def _in_doubt(numerals: pa.Array, floats: pa.Array) -> Iterator[int]:
    offsets, data = text_buffers(numerals)
    values, at = read_only(fixed_values(floats, np.float64)), -1
    while (at := _next_in_doubt(offsets, data, values, _powers_of_ten(), at + 1)) >= 0:
        yield at


def _keeps(text: str, value: float) -> bool:
    written = Decimal(text)
    digits = len("".join(map(str, written.as_tuple().digits)).rstrip("0"))
    return written in (Decimal(repr(value)), Decimal(f"{value:.{max(digits, 1) - 1}e}"))


@cache
def _powers_of_ten() -> Array:
    """Return each power as two floats, whose sum has twice a float's precision."""
    exact = [Fraction(10) ** power for power in range(-_POWERS, _POWERS + 1)]
    return np.array([(float(x), float(x - Fraction(float(x)))) for x in exact])


@loop
def _halves(value: float) -> tuple[float, float]:
    """Split a float into two of 26 bits, whose products are exact (Dekker's method)."""
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    return high, value - high


@loop
def _distance(value: float, power: float, power_rest: float, digits: np.uint64) -> float:
    """Return how far ``value`` times a power of ten lies from a whole number of 16 to 19 digits."""
    product = value * power
    (a, b), (c, d) = _halves(value), _halves(power)
    rest = ((a * c - product) + a * d + b * c) + b * d + value * power_rest
    low = digits & np.uint64(0x7FF)  # Without these bits, the number is exact as a float.
    return float(abs((product - np.float64(digits - low)) - np.float64(low) + rest))


@loop
def _next_in_doubt(offsets: Array, data: Array, values: Array, powers: Array, first: int) -> int:
    """Return the next row from ``first`` on that isn't proved to keep its digits, or -1."""
    for row in range(first, len(values)):
        start, end, value = offsets[row], offsets[row + 1], abs(values[row])
        if end - start <= _ALWAYS_KEPT and (value > 1e-300 or start == end):
            continue
        digits, count, zeros, places, in_fraction = np.uint64(0), 0, 0, 0, False
        while start < end and data[start] != _LOWER_E and data[start] != _UPPER_E:
            byte = data[start]
            if _ZERO <= byte <= _NINE:
                places += in_fraction
                zeros += 1  # Zeros count only once another digit follows them.
                if byte != _ZERO:
                    for _ in range(zeros if count else 1):
                        digits, count = digits * np.uint64(10), count + 1
                    digits, zeros = digits + np.uint64(byte - _ZERO), 0
            in_fraction |= byte == _POINT
            start += 1
        exponent, sign = 0, 1
        for at in range(start + 1, end):
            if data[at] == _MINUS:
                sign = -1
            elif _ZERO <= data[at] <= _NINE:
                exponent = 10 * exponent + (data[at] - _ZERO)
        power = places - zeros - sign * exponent
        if count and (count > _MOST_IN_A_WORD or abs(power) > _POWERS):
            return row
        if count > _ALWAYS_KEPT:
            high, low = powers[power + _POWERS, 0], powers[power + _POWERS, 1]
            if not _distance(value, high, low, digits) < 0.499999:
                return row
    return -1
