"""Keys as text, with the differences ironed out that most often keep them from matching."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, is_arrow, plain_values
from djoin.kernels.columns.values import kind_of
from djoin.kernels.keys.normalized_keys import decoded
from djoin.kernels.keys.stable_bytes import stable_bytes

Relax = Callable[[pa.Array], pa.Array]

# Marks a value that isn't text, so that it equals no text. No relaxation but one removes it.
_NUMBER, _OTHER = "\0#", "\0?"


def as_text(column: Column) -> pa.Array:
    """Equal values give equal text. The column has no nulls."""
    column = decoded(column)
    if is_arrow(column) and pa.types.is_large_string(column.type):
        return column
    if is_arrow(column) and pa.types.is_integer(column.type):
        digits = column.cast(pa.large_string())
        return pc.utf8_replace_slice(digits, 0, 0, _NUMBER)
    return pa.array(map(_spelt, plain_values(column)), pa.large_string(), size=len(column))


def _spelt(value: Any) -> str:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if not isinstance(value, numbers.Number) or isinstance(value, complex):
        return f"{_OTHER}{kind_of(value)}{stable_bytes(value).hex()}"
    number: Any = value
    whole = math.isfinite(number) and number == int(number)
    return f"{_NUMBER}{int(number) if whole else float(number)}"


def _without_case(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_upper(text))


def _without_zeros(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"^(-?)0+([^.])", r"\1\2")


def _in_one_form(text: pa.Array) -> pa.Array:
    return pc.utf8_normalize(text, "NFKC")


def _as_numbers(text: pa.Array) -> pa.Array:
    number = r"^(?:\x00#)?\s*\+?(-?)0*(\d+?)(?:(\.\d*[1-9])0*|\.0*)?\s*$"
    return pc.replace_substring_regex(text, number, r"\1\2\3")


def loosest(text: pa.Array) -> pa.Array:
    """Texts that are equal under any relaxation are equal under this one."""
    return _as_numbers(_without_zeros(pc.utf8_trim_whitespace(_without_case(_in_one_form(text)))))


# Each by the words that end "... more rows would match if".
AS_NUMBERS = "numbers and text were compared alike"
RELAXATIONS: dict[str, Relax] = {
    "case were ignored": _without_case,
    "surrounding spaces were ignored": pc.utf8_trim_whitespace,
    "leading zeros were ignored": _without_zeros,
    "both sides had one Unicode form": _in_one_form,
    AS_NUMBERS: _as_numbers,
}
