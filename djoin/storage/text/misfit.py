"""The rules that a join sets for a text file's key, and the error for a value that doesn't fit."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Dtype
from djoin.messages import Message, Option, Phrase
from djoin.storage.text.date_formats import format_advice
from djoin.storage.text.dtypes import dtype_named
from djoin.storage.text.numbers import without_marks
from djoin.storage.text.options import ForBothSides, TextOptions, is_time
from djoin.storage.text.times import Spelling, spelling_advice, spellings_of
from djoin.storage.text.types import MisfitError


@dataclass(frozen=True)
class KeyRule:
    """The rules for reading a text column as a key, beyond its dtype, in a join or an append."""

    imposed: bool = False  # The dtype must suit the other side's, so text is no way out.
    by_equality: bool = False  # The key is compared for equality, not ordered.
    spelling: str | None = None  # A pattern that every numeral must match.
    numbers_as_text: bool = False  # The text is numbers, so NULL and the like are still null.


def misfit_error(
    path: str,
    label: Any,
    dtype: Dtype,
    value: Any,
    rule: KeyRule,
    options: TextOptions,
    line: int | None = None,
    takes_marks: bool = False,
) -> InputError:
    """Return the error for a value that its column's dtype can't hold.

    ``takes_marks`` says that the value is a field of a file to which ``thousands`` applies.
    """

    def convert(dtype: Dtype) -> None:
        text = pa.array([str(value)], pa.large_string())
        if options.format_of(label) is None and takes_marks:
            text = without_marks(text, options.thousands, options.decimal or ".")
        options.convert(label, text, dtype, declared=True)

    place = "" if line is None else f" in line {line}"
    cause = f"Column {label!r} of {path} is read as {dtype.name}, but holds {value!r:.200}{place}."
    as_text, remedies = Option("dtype", {label: "str"}), list[str | Phrase]()
    declared = options.is_declared(label)
    if (format := options.format_of(label)) is not None:
        if name := next(_types_that_hold(dtype, convert), None):
            remedies.append(Phrase("pass {} to convert it", Option("dtype", {label: name})))
        else:
            remedies += [
                "mend the value",
                Phrase("check {}", Option("date_format", {label: format})),
            ]
    elif advice := _spelling_advice(label, dtype, value, options, takes_marks):
        remedies += advice
        if not rule.imposed:
            remedies.append(Phrase("pass {} to keep it as text", as_text))
    elif not rule.imposed:
        kind = ForBothSides if declared and "dtype" in options.shared else Phrase
        remedies.append(kind("give it a type that fits, such as {}", as_text))
        if not declared and (name := next(_types_that_hold(dtype, convert), None)):
            remedies.append(Phrase("pass {} to convert it", Option("dtype", {label: name})))
    elif (name := next(_types_that_hold(dtype, convert), None)) is not None:
        aim = f"if its times are in {dtype.tz}" if hasattr(dtype, "tz") else "to convert it"
        remedies.append(Phrase("pass {} {}", Option("dtype", {label: name}), aim))
    elif rule.by_equality:
        both = "convert the other side's key to text, and pass {}"
        remedies.append(ForBothSides(both, as_text))
    else:
        remedies.append("mend the value")
    if isinstance(value, str) and value and not any(map(str.isdigit, value)):
        nulls = Option("nulls", [*(options.nulls or ()), value[:200]])
        remedies.append(Phrase("pass {} if that means null", nulls))
    return InputError(Message(cause, *remedies))


def _spelling_advice(
    label: Any, dtype: Dtype, value: Any, options: TextOptions, takes_marks: bool
) -> list[Phrase]:
    """Return the advice for a date or a number that only its spelling keeps from the dtype."""
    if not isinstance(value, str):
        return []
    is_date = spellings_of(pa.array([value]))[0] == Spelling.OTHER_DATE
    if is_time(dtype):
        return format_advice(label, value) if is_date or value.isdecimal() else []
    is_number = pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "b"
    # Unless a comma is the decimal mark, 1.234 is a plain number.
    is_plain = options.decimal != "," and re.fullmatch(r"[-+]?\d+\.\d+", value)
    is_new = takes_marks and options.thousands is None and not (is_date or is_plain)
    return spelling_advice(label, value) if is_number and is_new else []


def _types_that_hold(dtype: Dtype, convert: Callable[[Dtype], Any]) -> Iterator[str]:
    """Yield the names of the dtypes that hold the value, and compare with ``dtype``."""
    names = [dtype.name]
    if dtype.kind == "M":
        zone = f", {dtype.tz}" if hasattr(dtype, "tz") else ""
        names += [f"datetime64[{unit}{zone}]" for unit in ("us", "ns")]
    elif pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "b":
        names += ["Int64", "float64"]
    for name in names:
        with suppress(MisfitError, InputError):
            convert(dtype_named(name))
            yield name
