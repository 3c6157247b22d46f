"""The rules that a join sets for a text file's key, and the error for a value that doesn't fit."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Dtype
from djoin.messages import Message, Option, Phrase
from djoin.storage.text.options import ForBothSides, TextOptions
from djoin.storage.text.types import MisfitError


@dataclass(frozen=True)
class KeyRule:
    """What a join, or a dataset that is appended to, asks of a column beyond its dtype."""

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
    convert: Callable[[Dtype], Any],
) -> InputError:
    """Return the error for a value that its column's dtype can't hold.

    ``convert`` tries the value in a dtype as if the user had declared that.
    """
    cause = f"Column {label!r} of {path} is read as {dtype.name}, but holds {value!r:.200}."
    as_text, remedies = Option("dtype", {label: "str"}), list[str | Phrase]()
    declared = options.declared(label) is not None
    if not rule.imposed:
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


def _types_that_hold(dtype: Dtype, convert: Callable[[Dtype], Any]) -> Iterator[str]:
    """Yield the names of the dtypes that hold the value, and compare with ``dtype``."""
    names = [dtype.name]
    if dtype.kind == "M":
        zone = f", {dtype.tz}" if hasattr(dtype, "tz") else ""
        names += [f"datetime64[{unit}{zone}]" for unit in ("us", "ns")]
    elif pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "b":
        names += ["Int64", "float64"]
    for name in names:
        with suppress(MisfitError, TypeError, NotImplementedError):  # Some names don't parse.
            convert(pd.api.types.pandas_dtype(name))
            yield name
