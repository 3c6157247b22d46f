"""Loose comparisons of keys, with which ``diagnose`` finds near misses and ``ignore`` joins them.

A *near miss* is a pair of keys that differ only in a way that is often an accident, such as case or
leading zeros. A *relaxation* is a function on keys as text that removes one such difference.
"""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, is_arrow, objects, plain_values
from djoin.kernels.columns.values import NULL, kind_of
from djoin.kernels.keys.normalized_keys import decoded
from djoin.kernels.keys.stable_bytes import stable_bytes

Relaxation = Callable[[pa.Array], pa.Array]

# These start the text of a value that isn't text, so that the number 1 doesn't equal "1".
# Only ``as_numbers`` removes a prefix, and only that of a number.
_NUMBER_PREFIX, _OTHER_PREFIX = "\0#", "\0?"


def as_text(column: Column) -> pa.Array:
    """Convert a column that has no nulls to text, such that equal values give equal text."""
    column = decoded(column)
    if is_arrow(column) and pa.types.is_large_string(column.type):
        return column
    if is_arrow(column) and pa.types.is_integer(column.type):
        digits = column.cast(pa.large_string())
        return pc.utf8_replace_slice(digits, 0, 0, _NUMBER_PREFIX)
    return pa.array(map(_value_as_text, plain_values(column)), pa.large_string(), size=len(column))


def _value_as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if not isinstance(value, numbers.Number) or isinstance(value, complex):
        return f"{_OTHER_PREFIX}{kind_of(value)}{stable_bytes(value).hex()}"
    number: Any = value
    whole = math.isfinite(number) and number == int(number)
    return f"{_NUMBER_PREFIX}{int(number) if whole else float(number)}"


def _without_case(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_upper(text))


def _without_leading_zeros(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"^(-?)0+([^-.\s\pZ])", r"\1\2")


def _unicode_normalized(text: pa.Array) -> pa.Array:
    return pc.utf8_normalize(text, "NFKC")


def as_numbers(text: pa.Array) -> pa.Array:
    """Write numbers, and text that reads as one, alike: 7 and " +07.0" both become "7"."""
    number = r"^(?:\x00#)?\s*\+?(-?)0*(\d+?)(?:(\.\d*[1-9])0*|\.0*)?\s*$"
    return pc.replace_substring_regex(text, number, r"\1\2\3")


# The words of ``ignore``, in the order in which they apply.
IGNORABLE: dict[str, Relaxation] = {
    "unicode": _unicode_normalized,
    "case": _without_case,
    "spaces": pc.utf8_trim_whitespace,
    "zeros": _without_leading_zeros,
}


def relaxed(ignore: Collection[str], text: pa.Array) -> pa.Array:
    """Return the text without the differences that ``ignore`` names."""
    for word, relax in IGNORABLE.items():
        text = relax(text) if word in ignore else text
    return text


def ignoring(ignore: Collection[str], column: Column) -> Column:
    """Return a key column with its text ``relaxed``, and its other values as they are."""
    column = decoded(column)
    if is_arrow(column):
        return relaxed(ignore, column) if pa.types.is_large_string(column.type) else column
    values = objects([None if value is NULL else value for value in plain_values(column)])
    rows = [row for row, value in enumerate(values) if isinstance(value, str)]
    values[rows] = objects(relaxed(ignore, as_text(values[rows])).to_pylist())
    return values


def loosest(text: pa.Array) -> pa.Array:
    """Apply every relaxation, so that texts which are equal under any one become equal."""
    return as_numbers(relaxed(IGNORABLE, text))
