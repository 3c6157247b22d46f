"""Read dates and times by a ``strptime`` format, as ``date_format=`` asks."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, contiguous
from djoin.messages import Option, Phrase
from djoin.storage.text.types import MisfitError, parse, without_null_words

# What pandas carries into the next minute or year: a directive, its text, and what that turns into.
_CARRIED = (("%S", "60", "second", 0), ("%S", "61", "second", 1), ("%j", "366", "day_of_year", 1))


def is_format(format: Any) -> bool:
    """Return whether this is a format with at least one directive, and none that is unknown."""
    if not (isinstance(format, str) and _directives(format)):
        return False
    try:
        pd.to_datetime(["?"], format=format, errors="coerce")
    except (ValueError, re.error):
        return False
    return True


def dtype_for(format: str) -> Dtype:
    """Return the dtype of a format's values: timestamps, in UTC if they have zones, or times."""
    if _is_zoned(format):
        return pd.DatetimeTZDtype("us", "UTC")
    return pd.ArrowDtype(pa.time64("us")) if _is_clock(format) else np.dtype("datetime64[us]")


def parse_formatted(fields: Column, format: str, dtype: Dtype, declared: bool) -> Column:
    """Convert text in a format to ``dtype``, or raise ``MisfitError``."""
    coded = contiguous(without_null_words(fields)).dictionary_encode()
    spelled, iso = coded.dictionary, as_iso(coded.dictionary, format)
    if iso.null_count:
        raise MisfitError(spelled.filter(iso.is_null())[0].as_py())
    # Arrow refuses more of a time than the type holds, even if that is all zeros.
    iso = pc.replace_substring_regex(iso, r"(\.\d*?[1-9])0+(Z?)$|\.0+(Z?)$", r"\1\2\3")
    if pa.types.is_date(arrow_type(dtype)):
        iso = pc.replace_substring_regex(iso, " 00:00:00$", "")
    try:
        return parse(iso, dtype, ".", declared).take(coded.indices)
    except MisfitError as error:
        raise MisfitError(spelled[iso.index(error.args[0]).as_py()].as_py()) from None


def as_iso(values: Column, format: str) -> Column:
    """Return text in a format as ISO 8601 text, with null for each value that doesn't fit."""
    # Arrow's own strptime takes 31 February for 3 March, and reads no fractions.
    text = values.to_pandas()
    times = pd.to_datetime(text, format=format, errors="coerce", utc=_is_zoned(format))
    is_wrong = text.isin(["now", "today"])  # pandas reads these in any format.
    for directive, beyond, field, carried in _CARRIED:
        if directive in format:
            doubted = text[(getattr(times.dt, field) == carried) & text.str.contains(beyond)]
            as_literal = format.replace(directive, beyond)
            found = pd.to_datetime(doubted, format=as_literal, errors="coerce", utc=True)
            is_wrong[doubted.index[found.notna()]] = True
    iso = pa.array(times.mask(is_wrong)).cast(pa.large_string())
    return pc.utf8_slice_codeunits(iso, len("1900-01-01 ")) if _is_clock(format) else iso


def format_advice(label: Any, value: str) -> list[Phrase]:
    """Return the advice to pass each format that a date may be in, or else to pass its own.

    ``label`` is the column, or None if that isn't known.
    """
    with warnings.catch_warnings(action="ignore"):  # pandas warns if the day can't be first.
        found = [guess_datetime_format(value[:100], dayfirst=x) for x in (True, False)]
    formats = [x for x in dict.fromkeys(found) if x and not re.match("%Y.?%d", x)]
    if not formats or label is None:
        return [Phrase("pass {} with the column's format", Option("date_format"))]
    reasons = (" if the day comes first", " if the month does") if len(formats) > 1 else ("",)
    return [
        Phrase("pass {}{}", Option("date_format", {label: format}), reason)
        for format, reason in zip(formats, reasons, strict=True)
    ]


def _directives(format: str) -> set[str]:
    return set(re.findall("%(.)", format)) - {"%"}


def _is_zoned(format: str) -> bool:
    return bool(_directives(format) & set("zZ"))


def _is_clock(format: str) -> bool:
    return _directives(format) <= set("HIMSfpX")
