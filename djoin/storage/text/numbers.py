"""What the spelling of a column's numbers shows: its decimal mark, and if it may hold codes."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.kernels.columns.arrays import Column, Dtype
from djoin.storage.text.types import as_numerals, decimal_dtype, without_null_words

# In 1.234 and 1,234 the mark may start a fraction, or a group of thousands.
GROUPED = r"^-?[1-9]\d{0,2}\.\d{3}$"
_FRACTION = r"^-?(\d*\.?\d*([eE][-+]?\d+)?|inf|Infinity)$"
_WHOLE = r"^-?\d+(\.0*)?$"
# Programs print an exponent with a sign or after a point. Codes such as 12E3 have neither.
_SHORTEST = r"^-?(\d*(\.0*|\.\d*[1-9])?|\d(\.\d+[eE][-+]?|[eE][-+])\d+|inf|Infinity)$"
_MARKS = (",.", ".,", *(mark + point for mark in "' \u2019\u00a0\u202f" for point in ".,"))


class Mark(NamedTuple):
    """The evidence for one decimal mark in a file's columns of numbers."""

    is_seen: bool
    is_certain: bool  # Whether it is also seen where it can't group thousands.


def use_of(mark: str, columns: Iterable[Column]) -> Mark:
    """Return how a mark is used in those of the columns that it would make numbers of."""
    is_seen = False
    for column in columns:
        if not _all(as_numerals(column[:20], mark), _FRACTION):
            continue
        marked = as_numerals(column.filter(pc.match_substring(column, mark)), mark)
        if len(marked) and _all(as_numerals(column, mark), _FRACTION):
            if not _all(marked, GROUPED):
                return Mark(True, True)
            is_seen = True
    return Mark(is_seen, False)


def group_with_points(columns: Iterable[Column]) -> bool:
    """Return whether any of the columns holds a number like 1.234,5."""
    found = (pc.match_substring_regex(x, r"^-?\d{1,3}(\.\d{3})+,\d+$") for x in columns)
    return any(pc.any(matches).as_py() for matches in found)


def ungrouped(fields: Column, thousands: str | None, decimal: str) -> Column:
    """Remove the thousands marks from each field that is a number, and has them in their places.

    So 1,5 stays as it is. India's groups of two, as in 12,34,567, count too.
    """
    if thousands is None:
        return fields
    mark, point = (rf"\x{{{ord(x):x}}}" for x in (thousands, decimal))
    groups = rf"[1-9](\d{{0,2}}({mark}\d{{3}})*|\d?({mark}\d\d)+){mark}\d{{3}}"
    is_grouped = pc.match_substring_regex(fields, rf"^[-+]?{groups}({point}\d*)?$")
    if not pc.any(is_grouped).as_py():
        return fields
    return pc.if_else(is_grouped, pc.replace_substring(fields, thousands, ""), fields)


def without_marks(fields: Column, thousands: str | None, decimal: str) -> Column:
    """Return text with its numbers ``ungrouped``, and with a point for their decimal mark."""
    fraction = rf"^([-+]?\d*)\x{{{ord(decimal):x}}}(\d+)$"
    return pc.replace_substring_regex(ungrouped(fields, thousands, decimal), fraction, r"\1.\2")


def marks_of(value: str) -> tuple[str, str] | None:
    """Return the thousands mark and the decimal mark of a number that may have the first."""
    for thousands, decimal in map(tuple, _MARKS):
        if ungrouped(pa.array([value]), thousands, decimal)[0].as_py() != value:
            return thousands, decimal
    return None


def spellings(numerals: Column) -> frozenset[str]:
    """Return the patterns that all of the numerals match, among those that spell a number one way.

    Those are the pattern with no final zero (1.5 and 1.25), and each with a fixed number of places
    (1.50 and 1.25). Two keys that match the same one differ as numbers if they differ as text. The
    exception is that 7 may be written 7.0, as programs write integers that have nulls among them.
    """
    distinct = without_null_words(numerals).unique().drop_null()
    whole = distinct.filter(pc.match_substring_regex(distinct, _WHOLE))
    if len(pc.replace_substring_regex(whole, r"\.0*$", "").unique()) < len(whole):
        return frozenset()
    others = distinct.filter(pc.invert(pc.match_substring_regex(distinct, _WHOLE)))
    if not len(others):
        return frozenset([_WHOLE])
    places = len(others[0].as_py().partition(".")[2])
    return frozenset(x for x in (_SHORTEST, rf"^-?\d+(\.0*|\.\d{{{places}}})?$") if _all(others, x))


def common(found: Iterable[frozenset[str]]) -> frozenset[str]:
    """Return the ``spellings`` of several columns together, given those of each."""
    with_fractions = [patterns for patterns in found if patterns != {_WHOLE}]
    return frozenset.intersection(*with_fractions) if with_fractions else frozenset([_WHOLE])


def shared_spelling(found: Iterable[frozenset[str]]) -> str | None:
    """Return one pattern that several columns all match, given the ``spellings`` of each."""
    shared = common(found)
    return _SHORTEST if shared & {_SHORTEST, _WHOLE} else min(shared, default=None)


def comparable_numbers(dtypes: Sequence[Dtype], examples: Sequence[str]) -> list[Dtype]:
    """Return the inferred dtypes, with floats made decimals too if one of the others is that.

    The float 0.1 isn't equal to the decimal 0.1, though both were written alike.
    """
    if not any(isinstance(x, pd.ArrowDtype) and x.kind == "O" for x in dtypes):
        return list(dtypes)
    places = [len(found[1]) for value in examples if (found := re.search(r"[.,](\d+)$", value))]
    exact = decimal_dtype(min(38, max(places, default=0)))
    return [exact if x.kind == "f" else x for x in dtypes]


def order_as_text(values: Sequence[str]) -> bool:
    """Return whether ordering the values by code point can't misplace a number or a date.

    That holds for words, for codes of one length, and for dates that run from the year down.
    """
    months = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
    named_month = re.compile(rf"(?<![a-z])({months})[a-z]*\W*\d", re.IGNORECASE)
    if any(map(named_month.search, values)):
        return False
    if not any(re.match(r"(\W*|[A-Z]{3} )\d", value) for value in values):
        return True
    if all(value.isalnum() and len(value) == len(values[0]) for value in values):
        return True
    year_first = re.compile(r"\d{4}([-/.])(?:Q\d|W?\d\d(?:\1\d\d(?:([ T])\d\d:[\d:.]+Z?)?)?)")
    dates = [found for value in values if (found := year_first.fullmatch(value))]
    marks = [{date[group] for date in dates} - {None} for group in (1, 2)]
    return len(dates) == len(values) and all(len(found) <= 1 for found in marks)


def _all(values: Column, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, pattern), min_count=0).as_py())
