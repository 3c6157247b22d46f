"""Decides from their types alone whether two key columns can be compared by value, and how."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd
import pyarrow as pa

from djoin.errors import KeyTypeError
from djoin.kernels.columns.arrays import Dtype, arrow_type, has_unknown_categories, physical_type
from djoin.kernels.columns.uuids import UUID
from djoin.messages import Message, Phrase, Python

# How both columns of a domain are encoded:
#   integer      one word, for integers and booleans; a uint64 only against another uint64
#   float        one word from a float64's bits, where float64 holds both types exactly
#   mixed        two words, for numbers that no 64-bit type holds together, as int64 and float64
#   decimal      one or two words, after a cast to a decimal type that holds both
#   ticks        one word, for temporal types with the same unit
#   mixed ticks  two words, for temporal types with different units
#   text         the bytes themselves, for text, binary or UUIDs
#   object       one word, a code that the ``KeyEncoder`` gives to each distinct Python value
Form = Literal["integer", "float", "mixed", "decimal", "ticks", "mixed ticks", "text", "object"]

_KINDS = (
    (pa.types.is_boolean, "number"),
    (pa.types.is_integer, "number"),
    (pa.types.is_floating, "number"),
    (pa.types.is_decimal, "number"),
    (pa.types.is_large_string, "text"),
    (pa.types.is_large_binary, "bytes"),
    (UUID.equals, "UUID"),
    (pa.types.is_date, "date"),
    (pa.types.is_time, "time of day"),
    (pa.types.is_duration, "duration"),
)

# What to advise for a pair of kinds. The last remedy of each needs no Python.
_REMEDIES: dict[frozenset[str], tuple[str | Phrase, ...]] = {
    frozenset({"number", "text"}): (
        Phrase(
            "convert one of them, with {} or {}",
            Python(".astype('str')"),
            Python("dask.dataframe.to_numeric"),
        ),
        "store both keys with the same type",
    ),
    frozenset({"UUID", "text"}): (
        Phrase("convert the UUIDs with {}", Python(".astype('str')")),
        "store both keys with the same type",
    ),
    frozenset({"UUID", "bytes"}): (
        Phrase("convert the UUIDs with {}", Python(".astype('binary[pyarrow]')")),
        "store both keys with the same type",
    ),
    frozenset({"naive time", "zoned time"}): (
        Phrase("give the naive one its zone with {}", Python(".dt.tz_localize(zone)")),
        "store both keys with a time zone",
    ),
}
_DEFAULT_REMEDIES = ("convert one to the other's type",)


@dataclass(frozen=True)
class Domain:
    """The rule for comparing one left key column with one right key column.

    ``form`` picks the encoding of both. ``kind`` is the kind that every value must have, which
    tasks check in an object column, or None if neither type tells. ``names`` describe the two
    columns in errors. ``decimal`` is the type that both are cast to in the "decimal" form.
    ``refuses_decimals`` is set for objects against float32: see ``KeyEncoder``.
    """

    form: Form
    kind: str | None
    names: tuple[str, str]
    decimal: pa.DataType | None = None
    refuses_decimals: bool = False


def key_type(dtype: Dtype) -> pa.DataType | None:
    """Return the Arrow type of a dtype's values, or None if only the values can tell."""
    if isinstance(dtype, pd.CategoricalDtype):
        return None if has_unknown_categories(dtype) else key_type(dtype.categories.dtype)
    found = arrow_type(dtype)
    if found is not None and pa.types.is_dictionary(found):
        return physical_type(found.value_type)
    return found


def kind_of_type(type_: pa.DataType | None) -> str | None:
    """Return the kind of a physical type's values, or None if the type doesn't tell."""
    if type_ is None:
        return None
    if pa.types.is_timestamp(type_):
        return "naive time" if type_.tz is None else "zoned time"
    return next((kind for test, kind in _KINDS if test(type_)), None)


def kind_mismatch_error(
    names: tuple[str, str], left_kind: str, right_kind: str, example: object = None
) -> KeyTypeError:
    """Return the error for two key columns whose values are of different kinds.

    ``example`` is a value of the wrong kind, if it was a value rather than a type that showed it.
    """
    cause = f"Can't compare {names[0]} with {names[1]}: {left_kind} never equals {right_kind}."
    if example is not None:
        cause += f" One such value is {example!r}."
    remedies = _REMEDIES.get(frozenset({left_kind, right_kind}), _DEFAULT_REMEDIES)
    return KeyTypeError(Message(cause, *remedies))


def domain_of(
    left: pa.DataType | None, right: pa.DataType | None, names: tuple[str, str]
) -> Domain:
    """Return the domain of two key types. Raise KeyTypeError if they can't be compared.

    A type is None if only the column's values can tell it. ``names`` describe the columns in
    errors.
    """
    for type_, name in zip((left, right), names, strict=True):
        if type_ is not None and pa.types.is_nested(type_):
            raise KeyTypeError(f"Can't use {name} as a key: it is nested. Use its fields instead.")
    left_kind, right_kind = kind_of_type(left), kind_of_type(right)
    if left is None or right is None or left_kind is None or right_kind is None:
        kind = left_kind or right_kind
        is_narrow = pa.float32() in (left, right)
        return Domain("text" if kind == "text" else "object", kind, names, None, is_narrow)
    if left_kind != right_kind:
        raise kind_mismatch_error(names, left_kind, right_kind)
    if left_kind in ("text", "bytes", "UUID"):
        return Domain("text", left_kind, names)
    if left_kind != "number":
        same_unit = ticks_per_second(left) == ticks_per_second(right)
        return Domain("ticks" if same_unit else "mixed ticks", left_kind, names)
    if pa.types.is_decimal(left) or pa.types.is_decimal(right):
        shared = common_decimal(left, right)
        return Domain("object" if shared is None else "decimal", "number", names, shared)
    return Domain(_number_form(left, right), "number", names)


def _number_form(*types: pa.DataType) -> Form:
    """Return the cheapest form that holds every value of these numeric types exactly."""
    if any(map(pa.types.is_floating, types)):
        exact = all(pa.types.is_floating(t) or t.bit_width <= 32 for t in types)
        return "float" if exact else "mixed"
    unsigned = [t == pa.uint64() for t in types]
    return "integer" if all(unsigned) or not any(unsigned) else "mixed"


def common_decimal(*types: pa.DataType) -> pa.DataType | None:
    """Return a 128-bit decimal type that holds all these integer and decimal types, or None."""
    if not all(pa.types.is_decimal(t) or pa.types.is_integer(t) for t in types):
        return None
    digits = [(t.precision, t.scale) if pa.types.is_decimal(t) else (20, 0) for t in types]
    scale = max(0, *(scale for _, scale in digits))
    precision = scale + max(precision - scale for precision, scale in digits)
    return pa.decimal128(precision, scale) if precision <= 38 else None


def float_meets_decimal(left: pa.DataType | None, right: pa.DataType | None) -> bool:
    """Return whether one type is a float, and the other a decimal or objects that may be."""
    return any(
        (ours is not None and pa.types.is_floating(ours))
        and (theirs is None or pa.types.is_decimal(theirs))
        for ours, theirs in ((left, right), (right, left))
    )


def ticks_per_second(type_: pa.DataType) -> int:
    """Return a temporal type's ticks per second, or for a date type its ticks per day."""
    if pa.types.is_date(type_):
        return 1 if pa.types.is_date32(type_) else 86_400_000
    return {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[type_.unit]
