"""Single key values as Python objects: the slow path's view of nulls, equality and order."""

import datetime as dt
import functools
import numbers
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd


@functools.total_ordering
class _Null:
    """Stands for every kind of null, and sorts after all values."""

    def __lt__(self, other: object) -> bool:
        return False

    def __repr__(self) -> str:
        return "null"

    def __reduce__(self) -> str:
        return "NULL"


NULL = _Null()

# One row's key: a plain value per key column. Tuples of these sort as djoin sorts rows.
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
    """The value in a form that Python compares exactly.

    NumPy compares a large integer with a float through float64, and ``datetime`` compares
    two times of one zone by wall clock, which is ambiguous when the clocks go back.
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
    return value if isinstance(value, tuple) else (value,)


def holds_null(key: Any) -> bool:
    """Whether a key is null, or is a composite one with a null part."""
    return any(map(holds_null, key)) if isinstance(key, tuple) else key is NULL


def kind_of(value: object) -> str:
    """The family of a plain value. Values of different families are never equal."""
    if isinstance(value, dt.datetime):
        return "naive time" if value.tzinfo is None else "zoned time"
    for base, kind in _KINDS:
        if isinstance(value, base):
            return kind
    return "tuple" if isinstance(value, tuple) else type(value).__name__


def show(key: Key) -> str:
    """A key as an error message prints it."""
    return repr(key[0] if len(key) == 1 else key)
