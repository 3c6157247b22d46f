"""Infer the type of a column of text and convert it, without changing any value.

A column stays text unless a type holds all of its values exactly. So ``007`` and an integer that is
too long for 64 bits are text.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, conform, is_arrow

TEXT = pd.StringDtype(na_value=np.nan)

# These are nulls only among numbers and booleans. In a text column, NA is Namibia.
_NULL_WORDS = pa.array(
    ["NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "\\N"], pa.large_string()
)
_DIGITS = r"(0|[1-9][0-9]*)"  # No leading zero: 007 is a code, not a number.
_INTEGER = rf"^-?{_DIGITS}$"
_WHOLE = rf"^-?{_DIGITS}(\.0*)?$"
_EXPONENT = r"([eE]([-+]?0?[0-9]{1,2}|-[1-3][0-9]{2}|\+[12][0-9]{2}))"  # 12E345 is a code.
# With 16 digits before the point, a float64 no longer holds every integer.
_FLOAT = rf"^-?(((0|[1-9][0-9]{{0,14}})(\.[0-9]*)?|\.[0-9]+){_EXPONENT}?|inf|Infinity)$"
_BOOLEAN = "^(true|false|True|False|TRUE|FALSE)$"

# The types to try, in order, each with the pattern that all of a column's values must match.
_CANDIDATES = (
    (_INTEGER, pd.Int64Dtype()),
    (_FLOAT, np.dtype("float64")),
    (_WHOLE, pd.Int64Dtype()),
    (_WHOLE, pd.UInt64Dtype()),
    (_BOOLEAN, pd.BooleanDtype()),
)
_TIMES = (
    *(np.dtype(f"datetime64[{unit}]") for unit in ("us", "ns")),
    *(pd.DatetimeTZDtype(unit, "UTC") for unit in ("us", "ns")),
    pd.ArrowDtype(pa.time64("us")),
)
_EXAMPLES = 20


class MisfitError(ValueError):
    """A field doesn't fit its column's type. The error's argument is the field's value."""


def infer(samples: Iterable[Column], decimal: str) -> Dtype:
    """Return the first type that holds all of the samples, or else text.

    Integers get a nullable type, since a later block may have blanks.
    """
    fields = pa.chunked_array([chunk for s in samples for chunk in s.chunks], pa.large_string())
    values = _as_numerals(fields.unique(), decimal).drop_null()
    for pattern, dtype in _CANDIDATES if len(values) else ():
        if pc.all(pc.match_substring_regex(values, pattern)).as_py():
            try:
                parse(values, dtype, ".", declared=False)
            except MisfitError:
                continue
            return dtype
    return TEXT


def first_values(fields: Any) -> list[str]:
    """Return the first few strings of an untyped column."""
    found = fields.drop_null()[:_EXAMPLES].to_pylist() if is_arrow(fields) else fields
    return list(islice((value for value in found if isinstance(value, str)), _EXAMPLES))


def infer_time(values: Sequence[str]) -> Dtype | None:
    """Return the first timestamp or time-of-day dtype that holds all the values, or None."""
    for dtype in _TIMES if values else ():
        with suppress(MisfitError):
            parse(pa.array(values, pa.large_string()), dtype, ".", declared=False)
            return dtype
    return None


def decimal_mark(columns: Iterable[Column]) -> str | None:
    """Return the decimal mark that these columns' numbers use.

    The result is None if the only evidence is values like 1,234, where a comma may mark thousands.
    """
    found: dict[str, list[Column]] = {".": [], ",": []}
    for column in columns:
        for mark, fractions in found.items():
            if infer([column], mark) == np.float64:
                fractions.append(column.filter(pc.match_substring(column, mark)))
    commas = [column for column in found[","] if len(column)]
    if not commas or any(map(len, found["."])):
        return "."
    grouped = (
        pc.all(pc.match_substring_regex(c, r"^-?[1-9]\d{0,2},\d{3}$")).as_py() for c in commas
    )
    return None if all(grouped) else ","


def parse(fields: Column, dtype: Dtype, decimal: str, declared: bool) -> Column:
    """Convert text to ``dtype``, or raise ``MisfitError``.

    007 is a number only if the user ``declared`` the type.
    """
    target = arrow_type(dtype)
    if target is None or pa.types.is_large_string(target):
        return _checked(fields, fields, dtype)
    values = fields
    if not pa.types.is_temporal(target) and not pa.types.is_large_binary(target):
        values = _as_numerals(fields, decimal)
        if not declared:
            _require(fields, values, _pattern_of(target))
        if pa.types.is_integer(target) and pc.any(pc.match_substring(values, ".")).as_py():
            values = pc.replace_substring_regex(values, r"\.0*$", "")
    if values.null_count and isinstance(dtype, np.dtype) and dtype.kind in "biu":
        raise MisfitError(fields[pc.index(values.is_null(), True).as_py()].as_py() or "")
    return _checked(fields, values, dtype)


def _pattern_of(target: pa.DataType) -> str:
    if pa.types.is_boolean(target):
        return f"{_BOOLEAN}|^[01]$"
    if pa.types.is_floating(target):
        return _FLOAT
    return _WHOLE if pa.types.is_integer(target) else rf"^-?{_DIGITS}?(\.[0-9]*)?$"


def _as_numerals(fields: Column, decimal: str) -> Column:
    """Return the fields with null words as nulls and with a point for the decimal mark."""
    fields = pc.if_else(pc.is_in(fields, _NULL_WORDS), None, fields)
    if decimal == ".":
        return fields
    # Beside another decimal mark a point groups thousands, and must not pass as a fraction.
    return pc.replace_substring(pc.replace_substring(fields, ".", "?"), decimal, ".")


def _require(fields: Column, values: Column, pattern: str) -> None:
    at = pc.index(pc.match_substring_regex(values, pattern), False).as_py()
    if at >= 0:
        raise MisfitError(fields[at].as_py())


def _cast(values: Column, target: pa.DataType) -> Column:
    if pa.types.is_time(target):  # Arrow reads a time of day only after a date.
        hours = pc.replace_substring_regex(values, r"^(\d:)", r"0\1")
        dated = pc.replace_substring_regex(hours, r"^(\d\d:)", r"1970-01-01 \1")
        if not pc.all(pc.not_equal(dated, hours), min_count=0).as_py():
            raise ValueError("not a time of day")
        values = dated.cast(pa.timestamp("ns"))
    return values.cast(target)


def _checked(fields: Column, values: Column, dtype: Dtype) -> Column:
    """Convert the values. On failure, halve the column until one field is left to name."""
    try:
        target = arrow_type(dtype)
        return conform(values if target is None else _cast(values, target), dtype)
    except (ValueError, pa.ArrowException):
        if len(values) <= 1:
            raise MisfitError(fields[0].as_py() if len(fields) else "") from None
    half = len(values) // 2
    _checked(fields[:half], values[:half], dtype)
    return _checked(fields[half:], values[half:], dtype)
