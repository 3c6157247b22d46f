"""Refuse the dates and times that Spark counted by its legacy calendar, where that differs.

That calendar is Julian before 1582-10-15, so Arrow would read such a date up to ten days off. Until
1900 it also has other offsets for time zones. Later values are the same in both.
"""

import datetime as dt
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column
from djoin.kernels.keys.domains import ticks_per_second
from djoin.messages import Message
from djoin.storage.source import LEAVE_COLUMN_OUT

_SPARK = b"org.apache.spark."
_GREGORIAN, _STANDARD_ZONES = dt.date(1582, 10, 15), dt.date(1900, 1, 1)


def first_sure_day(noted: Mapping[bytes, bytes], type_: pa.DataType, is_int96: bool) -> Any:
    """Return the date from which values of a type mean what they say, or None if all of them do.

    ``noted`` has the keys and values in the file's footer.
    """
    is_instant = pa.types.is_timestamp(type_) and (is_int96 or type_.tz)
    if not (is_instant or pa.types.is_date32(type_)):
        return None
    version = tuple(map(int, re.findall(rb"\d+", noted.get(_SPARK + b"version", b""))[:2]))
    mark, since = (b"legacyINT96", (3, 1)) if is_instant and is_int96 else (b"legacyDateTime", (3,))
    if _SPARK + mark not in noted and not () < version < since:
        return None
    has_zone = is_instant and noted.get(_SPARK + b"timeZone") not in (b"UTC", b"Etc/UTC")
    return _STANDARD_ZONES if has_zone else _GREGORIAN


def require_sure(
    path: str, noted: Mapping[bytes, bytes], name: str, column: Column, is_int96: bool
) -> None:
    """Raise if a column has a value, at any depth, that the two calendars read differently."""
    if not any(key.startswith(_SPARK) for key in noted):
        return
    arrays = [*getattr(column, "chunks", [column])]
    while arrays:
        array = arrays.pop()
        type_ = array.type
        if pa.types.is_struct(type_):
            arrays += array.flatten()
        elif pa.types.is_nested(type_):
            arrays.append(array.values)
        elif day := first_sure_day(noted, type_, is_int96):
            is_date = pa.types.is_date32(type_)
            lowest = pc.min(array.view(pa.int32() if is_date else pa.int64())).as_py()
            ticks = 1 if is_date else 86_400 * ticks_per_second(type_)
            if lowest is not None and lowest // ticks < (day - dt.date(1970, 1, 1)).days:
                cause = (
                    f"Column {name!r} of {path} has values before {day} in Spark's legacy "
                    "calendar, which djoin doesn't convert."
                )
                rewrite = "have Spark write it again with its rebase modes set to CORRECTED"
                raise InputError(Message(cause, rewrite, LEAVE_COLUMN_OUT))
