"""Turns a Python key into bytes to hash, which are the same for equal keys in every process.

Python offers nothing that would do: ``hash`` differs between processes, and equal objects can have
different pickles.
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
    """Return a key's bytes. Raise KeyTypeError if it isn't known how its class defines equality.

    Unequal keys may get the same bytes. That only puts them in the same partition: they don't
    match.
    """
    if isinstance(value, _BUILT_INS) and hasattr(type(value).__eq__, "__code__"):
        raise unplaceable(value)  # A subclass that defines its own __eq__.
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
        return _number_bytes(value)
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        return _word_bytes(_ticks(value))
    if isinstance(value, tuple):
        return b"\x1f".join(map(stable_bytes, value))
    if isinstance(value, frozenset):
        return b"\x1f".join(sorted(map(stable_bytes, value)))
    if isinstance(value, uuid.UUID):
        return value.bytes
    return stable_bytes(_compared_value(value))


def _word_bytes(integer: int) -> bytes:
    return (integer % 2**64).to_bytes(8, "little")


def _number_bytes(value: Any) -> bytes:
    """Return a whole number that fits 64 bits as a word, and any other as the nearest float64."""
    if isinstance(value, complex):
        return _number_bytes(value.real)
    if -(2**63) <= value < 2**64 and value == int(value):
        return _word_bytes(int(value))
    try:
        return struct.pack("<d", float(value))
    except OverflowError:
        return struct.pack("<d", math.inf if value > 0 else -math.inf)


def _ticks(value: dt.date | dt.time | dt.timedelta) -> int:
    """Return a date in days since 1970, and any other time in microseconds, rounded down."""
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


def _compared_value(value: Any) -> Any:
    """Return the simpler value that decides an object's equality, if its class is a known one."""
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
    """Return the error for a key that has no stable hash, and so can't be given a partition."""
    return KeyTypeError(
        f"Can't place the key {value!r}: a {type(value).__name__} has no hash that is the same "
        "in every process. Use numbers, text, times, tuples or frozen dataclasses of those."
    )


def _compares_by_fields(cls: Any) -> bool:
    # A generated __eq__ is compiled from a string. One written by hand may ignore fields.
    """Return whether a dataclass is hashable and has the ``__eq__`` that was generated for it."""
    code = getattr(cls.__eq__, "__code__", None)
    return cls.__hash__ is not None and code is not None and code.co_filename == "<string>"
