"""Turn the bytes of a chunk's lowest or highest value into a value that compares as its keys do."""

import struct
import uuid
from decimal import Decimal
from typing import Any

import pyarrow as pa

from djoin.kernels.columns.values import NULL, plain

_NUMBERS = {"BOOLEAN": "<?", "INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d"}


def bound_of(stored: bytes | None, stored_as: str, type_: pa.DataType) -> Any:
    """Return a bound as a plain value of ``type_``, or ``NULL`` if it is missing or can't be one.

    ``stored_as`` is the column's physical type in Parquet.
    """
    if stored is None:
        return NULL
    try:
        if stored_as not in _NUMBERS:
            return _from_bytes(stored, type_)
        layout = _NUMBERS[stored_as]
        (value,) = struct.unpack(
            layout.upper() if pa.types.is_unsigned_integer(type_) else layout, stored
        )
        return _from_number(value, type_)
    # Bytes of the wrong length, text that is cut inside a character, or a far-off date.
    except (struct.error, ValueError, OverflowError):
        return NULL


def _from_bytes(stored: bytes, type_: pa.DataType) -> Any:
    if pa.types.is_large_string(type_):
        return stored.decode()
    if pa.types.is_large_binary(type_) or pa.types.is_fixed_size_binary(type_):
        return stored
    if pa.types.is_decimal(type_) and stored:
        return _from_number(int.from_bytes(stored, "big", signed=True), type_)
    return uuid.UUID(bytes=stored) if isinstance(type_, pa.UuidType) else NULL


def _from_number(value: Any, type_: pa.DataType) -> Any:
    types = pa.types
    if types.is_integer(type_) or types.is_floating(type_) or types.is_boolean(type_):
        return plain(value)
    if types.is_decimal(type_):
        return Decimal(f"{value}e{-type_.scale}") if abs(value) < 10**type_.precision else NULL
    if types.is_timestamp(type_):
        return plain(pa.scalar(value, pa.timestamp(type_.unit, type_.tz and "UTC")).as_py())
    if types.is_date(type_):
        return pa.scalar(value, pa.date32()).as_py()
    if types.is_time(type_) and type_.unit != "ns":  # Python's times have no nanoseconds.
        # A time outside the day would wrap around.
        time = pa.scalar(value, type_).as_py()
        return time if pa.scalar(time, type_).value == value else NULL
    return NULL
