"""A scan of JSON Lines bytes for what Arrow's parser would accept wrongly, or can't read as text.

The scan follows only strings, brackets and line ends. Checking the syntax is left to the parser.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from djoin.kernels.compiled import Array, copy_bytes, empty, kernel, load_word, loop, read_only

# What the scan does with the bare values of a top-level field: its numbers and booleans.
SKIP = 1
CHECK = 2  # Report the numbers that a float64 may not hold, at any depth.
QUOTE = 3  # Make a string of the value, as it is written.
QUOTE_PLAIN = 4  # The same, unless it has an exponent.

_QUOTE, _BACKSLASH, _LF, _CR, _SPACE, _COLON, _COMMA = b'"\\\n\r :,'
_OPEN, _CLOSE = b"{}"  # Setting the lower-case bit turns a square bracket into one of these.
_ZERO, _NINE, _MINUS, _PLUS, _POINT, _E, _T, _F = b"09-+.etf"
_LOWER_CASE = 0x20
_ONES = 0x0101010101010101
FLOAT_DIGITS = 17  # No float64 needs more significant digits.
AMOUNT_DIGITS = 14  # With so many before the point, a number is more likely an id or an amount.
_EXACT_DIGITS = 15  # A float64 holds every integer of this many digits.
# Of lists and objects, with the line's own. Python can't pickle a type that is much deeper.
MOST_DEPTH = 128


class ScannedLines(NamedTuple):
    """What the scan of some lines found."""

    rows: int
    data: Array  # The lines, with the quotes added.
    long_numbers: list[bytes]  # Those with a point or an exponent that a float64 may not hold.
    has_long_integer: bool  # Whether a checked field has an integer that a float64 may not hold.
    has_other_field: bool  # Whether a line has a field that the scanner wasn't told of.


class Scanner:
    """Scans lines, given the action for each field's name as a file spells it.

    Any other field is checked.
    """

    def __init__(self, actions: Mapping[bytes, int]) -> None:
        size = 1 << (4 * len(actions)).bit_length()
        self._hashes, self._actions = np.zeros(size, np.int64), np.zeros(size, np.int64)
        for name, action in actions.items():
            code = _hash(read_only(np.frombuffer(name, np.uint8)), 0, len(name))
            slot = _slot(self._hashes, self._actions, code)
            self._hashes[slot], self._actions[slot] = code, action

    def scan(self, lines: bytes | memoryview) -> ScannedLines | None:
        """Return what the lines hold, or None unless each is blank or is one pair of braces.

        It is None too for a line that is nested deeper than ``MOST_DEPTH``.
        """
        data = read_only(np.frombuffer(lines, np.uint8))
        quotes, long = empty(len(data) // 2 + 2), empty(len(data) // 2 + 2)
        rows, quote_count, long_count, *found = _scan(
            data, self._hashes, self._actions, quotes, long
        )
        if rows < 0:
            return None
        numbers = [bytes(lines[a:b]) for a, b in long[:long_count].reshape(-1, 2).tolist()]
        if not quote_count:
            return ScannedLines(rows, data, numbers, *found)
        quoted = empty(len(data) + quote_count, np.uint8)
        _insert_quotes(data, quotes[:quote_count], quoted)
        return ScannedLines(rows, quoted, numbers, *found)


@loop
def _byte(data: Array, at: int) -> Any:
    """Return the byte at a position, or a line feed past the end."""
    return data[np.uint64(at)] if at < len(data) else np.uint8(_LF)


@loop
def _hash(data: Array, start: int, end: int) -> int:
    code = end - start
    for at in range(start, end):
        code = (code ^ data[np.uint64(at)]) * 0x100000001B3
    return code ^ (code >> 32)


@loop
def _slot(hashes: Array, actions: Array, code: int) -> int:
    """Return the slot that has this hash, or else a free one, whose action is 0."""
    slot = code & (len(hashes) - 1)
    while actions[slot] and hashes[slot] != code:
        slot = (slot + 1) & (len(hashes) - 1)
    return slot


@loop
def _string_end(data: Array, at: int) -> int:
    """Return the position of the first quote from ``at`` on that isn't escaped, or past the end."""
    while at < len(data):
        if at + 8 <= len(data):
            word = np.int64(load_word(data, at))
            quotes, slashes = word ^ (_ONES * _QUOTE), word ^ (_ONES * _BACKSLASH)
            # Subtracting one sets the top bit of a byte that was zero.
            zeros = ((quotes - _ONES) & ~quotes | (slashes - _ONES) & ~slashes) >> 7 & _ONES
            if not zeros:
                at += 8
                continue
            at += int(((zeros & -zeros) * 0x0001020304050607) >> 56)  # The first such byte.
        if _byte(data, at) == _QUOTE:
            break
        at += 2 if _byte(data, at) == _BACKSLASH else 1
    return at


@loop
def _digits_end(data: Array, at: int) -> int:
    while _ZERO <= _byte(data, at) <= _NINE:
        at += 1
    return at


@loop
def _number(data: Array, start: int) -> tuple[int, int, int, int]:
    """Return a number's end, significant digits, digits after the point and in the exponent.

    The end is ``start`` if the bytes there aren't a number by JSON's grammar.
    """
    first = start + (_byte(data, start) == _MINUS)
    at = _digits_end(data, first)
    digits, fraction, exponent = at - first, 0, 0
    valid = digits == 1 or (digits > 1 and _byte(data, first) != _ZERO)
    if _byte(data, at) == _POINT:
        fraction = _digits_end(data, at + 1) - at - 1
        valid &= fraction > 0
        digits, at = digits + fraction, at + 1 + fraction
        if digits > FLOAT_DIGITS and fraction < 99:  # More zeros could make it too small.
            while _byte(data, first) == _ZERO or _byte(data, first) == _POINT:
                digits -= _byte(data, first) == _ZERO
                first += 1
    if _byte(data, at) | _LOWER_CASE == _E:
        at += 2 if _byte(data, at + 1) == _MINUS or _byte(data, at + 1) == _PLUS else 1
        exponent = _digits_end(data, at) - at
        valid &= exponent > 0
        at += exponent
    return at if valid else start, digits, fraction, exponent


@loop
def _boolean_end(data: Array, start: int) -> int:
    """Return the end of the ``true`` or ``false`` at ``start``, or ``start`` if there is none."""
    word = 0
    for at in range(start, start + 5):
        word = word << 8 | _byte(data, at)
    return start + (4 if word >> 8 == 0x74727565 else 5 if word == 0x66616C7365 else 0)


@kernel
def _scan(
    data: Array, hashes: Array, actions: Array, quotes: Array, long: Array
) -> tuple[int, int, int, bool, bool]:
    """Fill ``quotes`` and ``long`` with the starts and ends of values.

    Return the number of rows or -1, the counts of entries filled, and ``ScannedLines``' flags.
    """
    at = depth = rows = quote_count = long_count = name_start = name_end = 0
    action = SKIP
    line_has_row = has_long_integer = has_other_field = False
    while at < len(data):
        byte, end = data[np.uint64(at)], at + 1
        if byte == _LF or byte == _CR:  # noqa: SIM109
            if depth:
                break
            line_has_row = False
        elif byte <= _SPACE:
            if byte == 0:  # Some versions of the parser stop there.
                break
        elif depth == 0:
            if byte != _OPEN or line_has_row:
                break
            depth, rows, line_has_row = 1, rows + 1, True
        elif byte == _QUOTE:
            name_start, name_end = end, _string_end(data, end)
            end = name_end + 1
        elif byte == _COLON:
            if depth == 1:
                action = actions[_slot(hashes, actions, _hash(data, name_start, name_end))]
                if not action:
                    action, has_other_field = CHECK, True
        elif byte == _COMMA:
            action = SKIP if depth == 1 else action
        elif byte | _LOWER_CASE == _OPEN:
            depth += 1
            if depth > MOST_DEPTH:
                break
        elif byte | _LOWER_CASE == _CLOSE:
            depth -= 1
        elif action != SKIP:
            if max(quote_count, long_count) + 2 > len(quotes):  # Valid JSON never has so many.
                break
            stop, digits, fraction, exponent = _number(data, at)
            if action == CHECK:
                is_amount = not exponent and digits - fraction >= AMOUNT_DIGITS
                if not fraction and not exponent:
                    has_long_integer |= digits > _EXACT_DIGITS
                elif stop > at and (digits > FLOAT_DIGITS or exponent > 2 or is_amount):
                    long[long_count], long[long_count + 1] = at, stop
                    long_count += 2
            elif depth == 1 and (action == QUOTE or not exponent):
                stop = _boolean_end(data, at) if byte == _T or byte == _F else stop  # noqa: SIM109
                # The integer -0 is 0, also as text.
                is_minus_zero = byte == _MINUS and stop == at + 2 and _byte(data, at + 1) == _ZERO
                if stop > at and not is_minus_zero:
                    quotes[quote_count], quotes[quote_count + 1] = at, stop
                    quote_count += 2
            end = max(end, stop)
        at = end
    whole = at == len(data) and depth == 0
    return rows if whole else -1, quote_count, long_count, has_long_integer, has_other_field


@loop
def _insert_quotes(data: Array, positions: Array, out: Array) -> None:
    """Copy the data to ``out``, with a quote before each of the ascending positions."""
    start = 0
    for count in range(len(positions) + 1):
        end = positions[count] if count < len(positions) else len(data)
        copy_bytes(out, start + count, data, start, end - start)
        if count < len(positions):
            out[end + count] = _QUOTE
        start = end
