"""Times that are held as text: which values are times, and what times they are.

The functions take any Arrow array of text, wherever it came from. Each value is judged alone, so
the answer for a row is the same in any partition.
"""

import re
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype, contiguous
from djoin.kernels.compiled import Array
from djoin.messages import Message, Option, Phrase
from djoin.storage.text.date_formats import format_advice
from djoin.storage.text.numbers import marks_of
from djoin.storage.text.types import MisfitError, parse, without_null_words


class Spelling(IntEnum):
    """The kind of value that a piece of text spells, which decides how it is ordered."""

    NULL = 0
    LOCAL = 1  # An ISO 8601 date, or a timestamp with no zone.
    ZONED = 2  # An ISO 8601 timestamp with Z or an offset.
    CLOCK = 3  # An ISO 8601 time of day.
    NUMBER = 4  # A plain number, such as -1.5 or 007.
    WORD = 5  # Text that code points order well, which includes 2024/01/31 and 2024-Q3.
    OTHER_DATE = 6  # A date or time in another spelling, such as 1/10/2027 or Q3 2018.
    MARKED_NUMBER = 7  # A number with marks, such as 1,000 or $50.


ISO_TIMES = (Spelling.LOCAL, Spelling.ZONED, Spelling.CLOCK)
MISORDERED = (Spelling.OTHER_DATE, Spelling.MARKED_NUMBER)

_DATE, _AFTER_HOUR = r"\d{4}-\d\d-\d\d", r":\d\d(:\d\d(\.\d+)?)?"
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_WEEKDAY, _DAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?", r"\d\d?(st|nd|rd|th)?"
_YEAR = r"(19|20)\d\d"
_OTHER_DATES = (
    r"(\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d{4}[-/.]\d\d?[-/.]\d\d?)([ T,_].*|Z|[-+]\d\d:\d\d)?",
    rf"\d\d?[-/]{_YEAR}|{_YEAR}[-/]\d|\d{{4}}年.*|\d{{8}}T\d{{4,6}}[-+.].*",
    rf"(Q[1-4]|[1-4]Q|H[12]|W\d\d?)([-/ ']+(FY)?\d\d(\d\d)?|{_YEAR})",
    rf"{_WEEKDAY}({_DAY}[-/. ]*)?{_MONTH}([-/, ']+\d.*|({_YEAR}|\d\d)([: ].*)?)",
    rf"({_DAY}|{_YEAR})[-/. ]+{_MONTH}([-/. ].*)?",
    rf"\d\d?({_AFTER_HOUR})? ?[ap]\.?m\.?|\d\d?{_AFTER_HOUR}(Z|[-+]\d\d(:?\d\d)?)",
)
_CURRENCY = r"(\p{Sc} ?|(USD|EUR|GBP|CHF|JPY) )"
_GROUPED = r"[1-9]\d{0,2}([,'\x{2019}\p{Zs}]\d{2,3})*[,'\x{2019}\p{Zs}]\d{3}([.,]\d+)?"
_MARKED_NUMBERS = (
    # Four groups between points are an IP address.
    rf"[-+(]?({_GROUPED}|[1-9]\d{{0,2}}((\.\d{{3}}){{2}}|(\.\d{{3}})+,\d+)|\d+,\d+)\)?",
    rf"[-+(]?{_CURRENCY}-?\d[\d,.]*\)?|[-+]?\d[\d,.]* ?(%|\p{{Sc}})",
)
# The first pattern that a value matches gives its spelling.
_PATTERNS = (
    (Spelling.LOCAL, rf"{_DATE}([T ]\d\d({_AFTER_HOUR})?)?"),
    (Spelling.ZONED, rf"{_DATE}[T ]\d\d({_AFTER_HOUR})?(Z|[-+]\d\d(:?\d\d)?)"),
    (Spelling.CLOCK, rf"\d\d?{_AFTER_HOUR}"),
    # An exponent has a sign or follows a point, since 12E3 may be a code.
    (Spelling.NUMBER, r"[-+]?(\d+([eE][-+]\d{1,3})?|(\d+\.\d*|\.\d+)([eE][-+]?\d{1,3})?)"),
    (Spelling.WORD, r"\d{4}(/\d\d/\d\d|\.\d\d\.\d\d)([T ]\d\d:[\d:.]+)?"),
    (Spelling.OTHER_DATE, f"(?i){'|'.join(_OTHER_DATES)}"),
    (Spelling.MARKED_NUMBER, "|".join(_MARKED_NUMBERS)),
)


def spellings_of(values: Column) -> Array:
    """Return the ``Spelling`` of each value."""
    found = np.full(len(values), Spelling.NULL, np.int8)
    rows, rest = np.flatnonzero(_mask(values.is_valid())), values.drop_null()
    for spelling, pattern in _PATTERNS:
        matches = _mask(pc.match_substring_regex(rest, f"^(?:{pattern})$"))
        if matches.any():
            found[rows[matches]] = spelling
            rows, rest = rows[~matches], rest.filter(~matches)
    found[rows] = Spelling.WORD
    return found


def as_times(values: Column, name: Any) -> Column:
    """Read ISO 8601 text as timestamps or times of day, or raise an error about column ``name``.

    A date is its midnight, and a time with an offset is in UTC. The unit is microseconds unless a
    value needs nanoseconds. ``NULL`` and the like are null, and with no value the type is null.
    """
    values = without_null_words(contiguous(values).cast(pa.large_string()))
    spellings = spellings_of(values)
    if not len(rows := np.flatnonzero(spellings)):
        return pa.nulls(len(values))
    if len(others := rows[~np.isin(spellings[rows], ISO_TIMES)]):
        raise not_a_time(name, values[others[0]].as_py())
    if len(others := rows[spellings[rows] != spellings[rows[0]]]):
        raise unlike_values(name, values[rows[0]].as_py(), values[others[0]].as_py())
    trimmed = pc.replace_substring_regex(values, r"(\.\d{6}\d*?)0+($|[-+Z])", r"\1\2")
    unit = "ns" if pc.any(pc.match_substring_regex(trimmed, r"\.\d{7}")).as_py() else "us"
    try:
        return parse(trimmed, _dtype_for(spellings[rows[0]], unit), ".", declared=False)
    except MisfitError as error:
        if unit == "us":
            raise not_a_time(name, error.args[0]) from None
        raise InputError(
            f"Column {name!r} holds {error.args[0]!r}, and times with more than 6 digits after "
            "the point. Those may have at most 9, in the years 1678 to 2261. Cut the digits to 6."
        ) from None


def _dtype_for(spelling: int, unit: str) -> Dtype:
    if spelling == Spelling.CLOCK:
        return pd.ArrowDtype(pa.time64(unit))
    return pd.ArrowDtype(pa.timestamp(unit, "UTC" if spelling == Spelling.ZONED else None))


def sortable(values: Column, spellings: Array, name: Any) -> Column:
    """Return text whose code points order the ISO times of one spelling. Other values stay.

    Unlike ``as_times``, it holds any number of digits in any year.
    """
    for spelling in ISO_TIMES:
        if not (mask := spellings == spelling).any():
            continue
        text = values.filter(mask)
        if spelling == Spelling.ZONED:
            whole = as_times(pc.replace_substring_regex(text, r"\.\d+", ""), name).cast(pa.int64())
            since_year_0 = pc.add(whole, 10**17).cast(pa.large_string())
            fractions = pc.replace_substring_regex(text, r"^[^.]*(?:\.(\d+).*)?$", r"\1")
            nothing = pa.scalar("", pa.large_string())
            text = pc.binary_join_element_wise(
                pc.ascii_lpad(since_year_0, 18, "0"), fractions, nothing
            )
        else:
            text = pc.replace_substring_regex(
                pc.replace_substring(text, "T", " "), r"^(\d:)", r"0\1"
            )
        # Each digit now has its place, so zeros at the end make no difference.
        values = pc.replace_with_mask(values, pa.array(mask), pc.ascii_rtrim(text, "0:. "))
    return values


def spelling_advice(label: Any, value: str) -> list[Phrase]:
    """Return the advice to pass the option that reads a date or a number in another spelling."""
    if marks := marks_of(value):
        thousands, decimal = Option("thousands", marks[0]), Option("decimal", marks[1])
        if marks[1] == ".":
            return [Phrase("pass {}", thousands)]
        return [Phrase("pass {} and {}", thousands, decimal)]
    if re.fullmatch(r"-?\d+,\d+", value):
        return [Phrase("pass {}", Option("decimal", ","))]
    # No format has quarters.
    is_date = spellings_of(pa.array([value]))[0] == Spelling.OTHER_DATE and "Q" not in value
    return format_advice(label, value) if is_date else []


def out_of_order(owner: str, label: Any, value: str, *remedies: Phrase) -> InputError:
    """Return the error for text that ``is_misordered``. ``owner`` describes its column."""
    return InputError(
        Message(
            f"{owner} holds text like {value!r:.200}. "
            "Numbers and dates in this form would be out of order as text.",
            *spelling_advice(label, value),
            "convert them to plain numbers or to dates like 2024-01-31 or 2024-Q1",
            *remedies,
        )
    )


def not_a_time(name: Any, value: str) -> InputError:
    """Return the error for a value that has to be an ISO 8601 time, and isn't."""
    cause = f"Column {name!r} holds {value!r:.200}, which isn't a time like 2024-01-31 08:00."
    remedies = format_advice(name, value)
    if not any(map(str.isdigit, value)):
        remedies.insert(0, Phrase("pass {} if that means null", Option("nulls", [value[:200]])))
    return InputError(Message(cause, *remedies))


def unlike_values(name: Any, first: str, second: str) -> InputError:
    """Return the error for two values of different spellings, which have no order between them."""
    cause = f"Column {name!r} holds both {first!r:.200} and {second!r:.200}, which have no order."
    if {*spellings_of(pa.array([first, second]))} != {Spelling.LOCAL, Spelling.ZONED}:
        return InputError(Message(cause, "write all of its values in one way"))
    in_utc = Option("dtype", {name: "datetime64[us, UTC]"})
    return InputError(Message(cause, Phrase("pass {} if those with no zone are in UTC", in_utc)))


def _mask(flags: Column) -> Array:
    found: Array = contiguous(flags).to_numpy(zero_copy_only=False)
    return found
