"""Bytes for a Python key that are the same for all equal keys, in every process.

Python's own ``hash`` differs between processes, and pickles differ between equal objects.
"""

import dataclasses
import datetime as dt
import enum
import math
import numbers
import struct
import uuid
from pathlib import PurePath
from typing import Any

import pandas as pd

from djoin.errors import KeyTypeError
from djoin.kernels.columns.values import NULL, plain

_EPOCH = dt.datetime(1970, 1, 1)
_BUILT_INS = (str, bytes, int, float, tuple, frozenset)
_MICROSECOND = dt.timedelta(microseconds=1)


def stable_bytes(value: Any) -> bytes:
    """Unequal keys may share their bytes. They then share a partition, and nothing more."""
    if isinstance(value, _BUILT_INS) and hasattr(type(value).__eq__, "__code__"):
        raise unplaceable(value)  # A subclass with its own idea of equality.
    if isinstance(value, str):
        return value.encode("utf-8", "surrogatepass")
    if isinstance(value, bytes):
        return value
    if isinstance(value, dt.datetime) and value is not pd.NaT:
        value = value.replace(fold=0) if value.fold else value  # As Python's hash does.
    value = plain(value)
    if value is NULL:
        return b""
    if isinstance(value, numbers.Number):
        return _number(value)
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        return _word(_ticks(value))
    if isinstance(value, tuple):
        return b"\x1f".join(map(stable_bytes, value))
    if isinstance(value, frozenset):
        return b"\x1f".join(sorted(map(stable_bytes, value)))
    if isinstance(value, uuid.UUID):
        return value.bytes
    return stable_bytes(_identity(value))


def _word(integer: int) -> bytes:
    return (integer % 2**64).to_bytes(8, "little")


def _number(value: Any) -> bytes:
    if isinstance(value, complex):
        return _number(value.real)
    if -(2**63) <= value < 2**64 and value == int(value):
        return _word(int(value))
    try:
        return struct.pack("<d", float(value))
    except OverflowError:
        return struct.pack("<d", math.inf if value > 0 else -math.inf)


def _ticks(value: dt.date | dt.time | dt.timedelta) -> int:
    """Days for a date, else microseconds, rounded down."""
    if isinstance(value, pd.Timestamp):
        value = value.to_pydatetime(warn=False)
    if isinstance(value, dt.datetime):
        return (value.replace(tzinfo=None) - _EPOCH) // _MICROSECOND
    if isinstance(value, dt.date):
        return (value - _EPOCH.date()).days
    if isinstance(value, dt.time):
        since_midnight = dt.datetime.combine(_EPOCH, value.replace(tzinfo=None)) - _EPOCH
        return (since_midnight - (value.utcoffset() or dt.timedelta())) // _MICROSECOND
    return (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds


def _identity(value: Any) -> Any:
    """What decides equality, for the other classes where that is known."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, PurePath):
        return str(value).lower()
    if isinstance(value, pd.Period):
        return value.ordinal
    if isinstance(value, pd.Interval):
        return value.left, value.right
    if dataclasses.is_dataclass(value) and _compares_by_fields(type(value)):
        return tuple(getattr(value, f.name) for f in dataclasses.fields(value) if f.compare)
    raise unplaceable(value)


def unplaceable(value: Any) -> KeyTypeError:
    return KeyTypeError(
        f"Can't place the key {value!r}: a {type(value).__name__} has no hash that is the same "
        "in every process. Use numbers, text, times, tuples or frozen dataclasses of those."
    )


def _compares_by_fields(cls: Any) -> bool:
    # A generated __eq__ is compiled from a string. One written by hand may ignore fields.
    code = getattr(cls.__eq__, "__code__", None)
    return cls.__hash__ is not None and code is not None and code.co_filename == "<string>"
