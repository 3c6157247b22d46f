"""Single key values as Python objects, with djoin's rules for nulls, equality and order.

A *plain value* is one that Python compares exactly, with ``NULL`` for every sort of null. Plain
values serve where compiled code can't: object columns, bags, range boundaries and error messages.
"""

import datetime as dt
import functools
import numbers
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd


@functools.total_ordering
class _Null:
    """The type of ``NULL``, which stands for None, NaN, NaT and NA, and sorts after all values."""

    def __lt__(self, other: object) -> bool:
        return False

    def __repr__(self) -> str:
        return "null"

    def __reduce__(self) -> str:
        return "NULL"


NULL = _Null()

# One row's key, with a plain value for each key column. Such tuples sort as djoin sorts rows.
Key: TypeAlias = tuple[Any, ...]

_KINDS: tuple[tuple[Any, str], ...] = (
    (str, "text"),
    (numbers.Number, "number"),
    (bytes, "bytes"),
    (dt.date, "date"),
    (dt.time, "time of day"),
    (dt.timedelta, "duration"),
)


def is_null(value: object) -> bool:
    if value is None or value is pd.NA or value is pd.NaT or value is NULL:
        return True
    if isinstance(value, Decimal):
        return value.is_nan()
    return isinstance(value, float | np.floating | np.datetime64 | np.timedelta64) and bool(
        value != value
    )


def plain(value: Any) -> Any:
    """Return the plain value that equals this one.

    Two cases would otherwise compare wrongly. NumPy compares a large integer with a float through
    float64. ``datetime`` compares two times of one zone by wall clock, which is ambiguous when the
    clocks go back.
    """
    if type(value) is str or type(value) is int:
        return value
    if is_null(value):
        return NULL
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64):
        return pd.Timedelta(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        return value.astimezone(dt.UTC)
    return value


def as_key(value: Any) -> Key:
    """Return a single value as a key of one column, and a tuple as it is."""
    return value if isinstance(value, tuple) else (value,)


def holds_null(key: Any) -> bool:
    """Return whether a plain key is null, or is a composite key with a null part."""
    return any(map(holds_null, key)) if isinstance(key, tuple) else key is NULL


def kind_of(value: object) -> str:
    """Return the kind of a plain value. Values of different kinds are never equal."""
    if isinstance(value, dt.datetime):
        return "naive time" if value.tzinfo is None else "zoned time"
    for base, kind in _KINDS:
        if isinstance(value, base):
            return kind
    return "tuple" if isinstance(value, tuple) else type(value).__name__


def format_key(key: Key) -> str:
    """Format a key for a message, with no parentheses if it has one column."""
    return repr(key[0] if len(key) == 1 else key)
