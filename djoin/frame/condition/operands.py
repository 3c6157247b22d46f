"""What a text condition's operators ask of their operands: truth, nulls, and what text means."""

import uuid
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.frame.condition import times
from djoin.frame.condition.values import (
    TIMES,
    KindError,
    Quantity,
    Quoted,
    Stored,
    Truth,
    Value,
    is_text,
    kind_in,
    text_as_times,
    typed,
)
from djoin.kernels.columns.arrays import is_arrow, plain_values
from djoin.kernels.columns.values import NULL
from djoin.kernels.compiled import Array
from djoin.kernels.keys.domains import key_type
from djoin.kernels.keys.normalized_keys import decoded, null_mask


def as_truth(value: Value) -> Truth:
    """Return booleans as truth values, or raise KindError."""
    if isinstance(value, Truth):
        return value
    if isinstance(value, bool | np.bool_):
        return Truth.of(np.array([value]))
    if not isinstance(value, Stored):
        raise KindError("isn't boolean")
    if types_in(value) - {bool}:
        raise KindError(f"isn't boolean but {value.dtype}")
    return Truth.of(value.series.to_numpy(bool, na_value=False), nulls_in(value))


def nulls_in(value: Value) -> Array:
    """Return a mask of a value's nulls."""
    if isinstance(value, Truth):
        return value.nulls
    nulls = value.numbers.nulls if isinstance(value, Quantity) else None
    if isinstance(value, Stored):
        column = decoded(value.column)
        nulls = null_mask(column) if is_arrow(column) else pd.isna(column)
    return np.zeros(1, bool) if nulls is None else nulls


def types_in(value: Stored) -> set[type]:
    """Return the types of a column's objects, or for other columns ``bool`` or ``object``."""
    if (type_ := key_type(value.dtype)) is None:
        return {type(x) for x in plain_values(value.column) if x is not NULL}
    return {bool if type_ == pa.bool_() else object}


def holds_text(value: Value) -> bool:
    """Whether a value that ``typed`` gave is text: a column of it, or a literal."""
    return isinstance(value, Quoted) or (isinstance(value, Stored) and is_text(value.column))


def unquoted(value: Value) -> Value:
    """Return a literal as pandas would have parsed it."""
    if isinstance(value, Fraction):
        return float(value)
    return str(value) if isinstance(value, Quoted) else value


def read_beside(other: Value, value: Value) -> Value:
    """Return text as the time, the duration or the UUID that it stands for beside a value."""
    kind = kind_in(other)
    if isinstance(value, Quoted) and kind in (*TIMES, "duration"):
        return typed(times.time_in(value, other))
    if isinstance(value, Quoted) and kind == "UUID":
        return uuid.UUID(value)
    return text_as_times(value) if holds_text(value) and kind in TIMES else value
