"""Infer the type of a column of text and convert it, without changing any value.

A column stays text unless a type holds all of its values exactly. So ``007`` and an integer that is
too long for 64 bits are text, and a fraction with more digits than a float keeps is a decimal.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, conform, contiguous
from djoin.kernels.columns.uuids import UUID, parse_uuids
from djoin.kernels.digits import first_rounded

TEXT = pd.StringDtype(na_value=np.nan)

# These are nulls only among numbers, booleans and times. In a text column, NA is Namibia.
NULL_WORDS = ("NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "\\N")
_NULL_WORDS = pa.array(NULL_WORDS, pa.large_string())
_DIGITS = r"(0|[1-9][0-9]*)"  # No leading zero: 007 is a code, not a number.
_INTEGER = rf"^-?{_DIGITS}$"
_WHOLE = rf"^-?{_DIGITS}(\.0*)?$"
_EXPONENT = r"([eE]([-+]?0?[0-9]{1,2}|-[1-3][0-9]{2}|\+[12][0-9]{2}))"  # 12E345 is a code.
# With 16 digits before the point, a float64 no longer holds every integer.
_FLOAT = rf"^-?(((0|[1-9][0-9]{{0,14}})(\.[0-9]*)?|\.[0-9]+){_EXPONENT}?|inf|Infinity)$"
_DECIMAL = r"^-?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)$"
_ZONED = r"\d[T ]\d.*(Z|[-+]\d\d(:?\d\d)?)$"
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
_EXAMPLES, _EXAMPLE_LENGTH = 20, 100


class MisfitError(ValueError):
    """A field doesn't fit its column's type. The error's argument is the field's value."""


def infer(samples: Iterable[Column], decimal: str) -> Dtype:
    """Return the first type that holds all of the samples, or else text.

    Integers get a nullable type, since a later block may have blanks.
    """
    fields = pa.chunked_array([chunk for s in samples for chunk in s.chunks], pa.large_string())
    values = as_numerals(fields.unique(), decimal).drop_null()
    for pattern, dtype in _CANDIDATES if len(values) else ():
        if pc.all(pc.match_substring_regex(values, pattern)).as_py():
            try:
                parse(values, dtype, ".", declared=False)
            except MisfitError:
                continue
            return dtype
    if len(values) and pc.all(pc.match_substring_regex(values, _DECIMAL)).as_py():
        with suppress(ValueError):  # Even 38 digits may be too few.
            places = pc.utf8_length(pc.replace_substring_regex(values, r"^[^.]*\.?", ""))
            parse(values, dtype := decimal_dtype(pc.max(places).as_py()), ".", declared=False)
            return dtype
    return TEXT


def decimal_dtype(places: int) -> Dtype:
    """Return the dtype of exact decimals with that many places. Raise ValueError for too many."""
    if places > 38:
        raise ValueError(f"no decimal has {places} places")
    return pd.ArrowDtype(pa.decimal128(38, places))


def is_number(type_: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_)
    )


def may_be_number(declared: Any) -> bool:
    """Return whether a column may be read as numbers, given its declared dtype or None."""
    return declared is None or bool(pd.api.types.is_numeric_dtype(declared))


def first_values(fields: Any) -> list[str]:
    """Return some strings of an untyped column: the first few, and the most extreme ones.

    ``NULL`` and the like are left out.
    """
    if not (pa.types.is_string(fields.type) or pa.types.is_large_string(fields.type)):
        return []
    if not len(values := without_null_words(fields).drop_null()):
        return []
    lengths = pc.binary_length(values)
    ends = [values[pc.index(lengths, x).as_py()] for x in pc.min_max(lengths).values()]
    found = [*values[:_EXAMPLES], *ends, *pc.min_max(values).values()]
    return [value.as_py()[:_EXAMPLE_LENGTH] for value in found]


def infer_time(values: Sequence[str]) -> Dtype | None:
    """Return the first timestamp or time-of-day dtype that holds all the values, or None."""
    return next((dtype for dtype in _TIMES if values and holds(dtype, values)), None)


def holds(dtype: Dtype, values: Sequence[str]) -> bool:
    """Return whether all of the values can be read in a dtype that the user didn't declare."""
    try:
        parse(pa.array(values, pa.large_string()), dtype, ".", declared=False)
    except MisfitError:
        return False
    return True


def parse(fields: Column, dtype: Dtype, decimal: str, declared: bool) -> Column:
    """Convert text to ``dtype``, or raise ``MisfitError``.

    007 is a number only if the user ``declared`` the type.
    """
    target = arrow_type(dtype)
    if target is None or pa.types.is_large_string(target):
        return _checked(fields, fields, dtype)
    values = fields
    if target == UUID or pa.types.is_temporal(target):
        values = without_null_words(fields)
        if declared and isinstance(dtype, pd.DatetimeTZDtype):
            return _checked(fields, values, dtype, _cast_in_zone)
    elif not pa.types.is_large_binary(target):
        values = as_numerals(fields, decimal)
        if not declared:
            require_pattern(fields, values, _pattern_of(target))
        if pa.types.is_integer(target) and pc.any(pc.match_substring(values, ".")).as_py():
            values = pc.replace_substring_regex(values, r"\.0*$", "")
    if values.null_count and isinstance(dtype, np.dtype) and dtype.kind in "biu":
        raise MisfitError(fields[pc.index(values.is_null(), True).as_py()].as_py() or "")
    converted = _checked(fields, values, dtype)
    if not declared and target == pa.float64():
        at = first_rounded(contiguous(values), contiguous(converted))
        if at is not None:
            raise MisfitError(fields[at].as_py())
    return converted


def _pattern_of(target: pa.DataType) -> str:
    if pa.types.is_boolean(target):
        return f"{_BOOLEAN}|^[01]$"
    if pa.types.is_floating(target):
        return _FLOAT
    return _WHOLE if pa.types.is_integer(target) else rf"^-?{_DIGITS}?(\.[0-9]*)?$"


def as_numerals(fields: Column, decimal: str) -> Column:
    """Return the fields with null words as nulls and with a point for the decimal mark."""
    fields = without_null_words(fields)
    if decimal == ".":
        return fields
    # Beside another decimal mark a point groups thousands, and must not pass as a fraction.
    return pc.replace_substring(pc.replace_substring(fields, ".", "?"), decimal, ".")


def without_null_words(fields: Column) -> Column:
    """Return the fields with ``NULL``, ``NA`` and the like as nulls."""
    is_null = pc.is_in(fields, _NULL_WORDS)
    return pc.if_else(is_null, None, fields) if pc.any(is_null).as_py() else fields


def require_pattern(fields: Column, values: Column, pattern: str) -> None:
    """Raise ``MisfitError`` for the first field whose value doesn't match the pattern."""
    at = pc.index(pc.match_substring_regex(values, pattern), False).as_py()
    if at >= 0:
        raise MisfitError(fields[at].as_py())


def _cast(values: Column, dtype: Dtype) -> Column:
    if (target := arrow_type(dtype)) is None:
        return values
    if target == UUID:
        return parse_uuids(contiguous(values))
    if pa.types.is_time(target):  # Arrow reads a time of day only after a date.
        hours = pc.replace_substring_regex(values, r"^(\d:)", r"0\1")
        dated = pc.replace_substring_regex(hours, r"^(\d\d:)", r"1970-01-01 \1")
        if not pc.all(pc.not_equal(dated, hours), min_count=0).as_py():
            raise ValueError("not a time of day")
        values = dated.cast(pa.timestamp("ns"))
    return values.cast(target)


def _cast_in_zone(values: Column, dtype: Dtype) -> Column:
    """Convert times, taking those that have no offset for local times in the dtype's zone."""
    with suppress(pa.ArrowInvalid):
        return _cast(values, dtype)
    is_zoned, zone = pc.match_substring_regex(values, _ZONED), pa.timestamp("s", dtype.tz).tz
    local = pc.if_else(is_zoned, None, values).cast(pa.timestamp(dtype.unit))
    placed = pc.assume_timezone(local, zone).cast(arrow_type(dtype))
    return pc.coalesce(_cast(pc.if_else(is_zoned, values, None), dtype), placed)


def _checked(
    fields: Column, values: Column, dtype: Dtype, cast: Callable[[Column, Dtype], Column] = _cast
) -> Column:
    """Convert the values. On failure, halve the column until one field is left to name."""
    try:
        return conform(cast(values, dtype), dtype)
    except (ValueError, TypeError, pa.ArrowException):
        if len(values) <= 1:
            raise MisfitError(fields[0].as_py() if len(fields) else "") from None
    half = len(values) // 2
    _checked(fields[:half], values[:half], dtype, cast)
    return _checked(fields[half:], values[half:], dtype, cast)
