"""Python values and pandas arrays as JSON, exactly and with no code to run when they are read.

A value becomes a JSON scalar, or a list of its kind's name and its parts. Only the types in
``_KINDS`` are written, and not their subclasses, which would come back as something else.
"""

import datetime as dt
import struct
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import arrow_type, from_pandas, is_arrow, objects, to_pandas
from djoin.messages import Message, Phrase, Setting


def to_json(value: Any) -> Any:
    """Return a value as plain data. Raise ``InputError`` if it wouldn't come back the same."""
    if value is None or type(value) in (bool, str) or (type(value) is int and abs(value) < 2**64):
        return value
    if type(value) is bytes:
        return ["bytes", b64encode(value).decode()]
    kind = _BY_TYPE.get(type(value)) or _BY_TYPE[_family(value)]
    return [kind.name, *map(to_json, kind.parts(value))]


def from_json(data: Any) -> Any:
    """Return the value that ``to_json`` was given."""
    if not isinstance(data, list):
        return data
    if data[0] == "bytes":
        return b64decode(data[1])
    return _BY_NAME[data[0]].make(*map(from_json, data[1:]))


def write_ipc(columns: Iterable[Any]) -> pa.Buffer:
    """Return Arrow columns of one length as an IPC stream."""
    table, sink = pa.table({str(i): x for i, x in enumerate(columns)}), pa.BufferOutputStream()
    if not pa.ipc.read_schema(table.schema.serialize()).equals(table.schema):
        raise _refusal("an Arrow extension type that isn't registered")
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def read_ipc(data: Any) -> list[Any]:
    """Return the columns of an IPC stream, as views of it."""
    columns = pa.ipc.open_stream(pa.py_buffer(data)).read_all().columns
    return [x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for x in columns]


def _refusal(what: str) -> InputError:
    return InputError(
        Message(
            f"The storage exchange writes no pickles, so it can't carry {what}.",
            "convert that column to text, or leave it out",
            Phrase("set {} to 'auto'", Setting("exchange")),
        )
    )


def _family(value: Any) -> type:
    """Return the entry for a value whose library has a class for each data type."""
    if is_arrow(value):
        return pa.Array  # type: ignore[no-any-return]
    if isinstance(value, np.generic) and type(value) is value.dtype.type:
        return np.generic
    if isinstance(value, np.dtype | pd.api.extensions.ExtensionDtype):
        return np.dtype
    raise _refusal(f"a value of type {type(value).__module__}.{type(value).__qualname__}")


def _dtype_name(dtype: Any) -> str:
    try:
        if pd.api.types.pandas_dtype(str(dtype)) == dtype and not getattr(dtype, "names", None):
            return str(dtype)
    except TypeError:
        pass
    raise _refusal(f"values of the dtype {dtype}")


def _array_parts(array: Any) -> list[Any]:
    values = list(array.flat) if array.dtype == object else array.tobytes()
    return [array.dtype, array.shape, values]


def _array(dtype: Any, shape: tuple[int, ...], values: Any) -> Any:
    if dtype.kind == "O":
        return objects(values).reshape(shape)
    return np.ndarray(shape, dtype, bytearray(values))


def _index_parts(index: pd.Index) -> list[Any]:
    # An Arrow type is named by an array of it, since not every name can be parsed.
    is_arrow_backed = isinstance(index.dtype, pd.ArrowDtype)
    dtype = pa.array(index.array[:0]) if is_arrow_backed else index.dtype
    return [dtype, from_pandas(index), index.name]


def _index(dtype: Any, column: Any, name: Any) -> pd.Index:
    dtype = pd.ArrowDtype(dtype.type) if is_arrow(dtype) else dtype
    values = column if arrow_type(dtype) is None else to_pandas(column, dtype)
    return pd.Index(values, dtype, name=name, tupleize_cols=False)


def _zone_parts(zone: ZoneInfo) -> list[Any]:
    if zone.key is None:
        raise _refusal("a time zone that has no name")
    return [zone.key]


def _offset_parts(zone: dt.timezone) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if name == dt.timezone(offset).tzname(None) else [offset, name]


def _timestamp(ticks: np.datetime64, zone: Any) -> pd.Timestamp:
    naive = pd.Timestamp(ticks)
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(zone)


class _Kind(NamedTuple):
    name: str
    type: type
    parts: Callable[[Any], Iterable[Any]]
    make: Callable[..., Any]


def _fields(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


_KINDS = (
    _Kind("int", int, lambda x: [hex(x)], lambda text: int(text, 16)),
    _Kind("float", float, lambda x: [struct.pack("<d", x)], lambda x: struct.unpack("<d", x)[0]),
    _Kind("complex", complex, _fields("real", "imag"), complex),
    _Kind("decimal", Decimal, lambda x: [str(x)], Decimal),
    _Kind("fraction", Fraction, Fraction.as_integer_ratio, Fraction),
    _Kind("bytearray", bytearray, lambda x: [bytes(x)], bytearray),
    _Kind("uuid", UUID, lambda x: [x.hex], UUID),
    _Kind("list", list, iter, lambda *items: list(items)),
    _Kind("tuple", tuple, iter, lambda *items: items),
    _Kind("set", set, iter, lambda *items: set(items)),
    _Kind("frozenset", frozenset, iter, lambda *items: frozenset(items)),
    _Kind(
        "dict",
        dict,
        lambda x: chain.from_iterable(x.items()),
        lambda *flat: dict(zip(flat[::2], flat[1::2], strict=True)),
    ),
    _Kind("date", dt.date, _fields("year", "month", "day"), dt.date),
    _Kind(
        "time",
        dt.time,
        _fields("fold", "hour", "minute", "second", "microsecond", "tzinfo"),
        lambda fold, *rest: dt.time(*rest).replace(fold=fold),
    ),
    _Kind("datetime", dt.datetime, lambda x: [x.date(), x.timetz()], dt.datetime.combine),
    _Kind("timedelta", dt.timedelta, _fields("days", "seconds", "microseconds"), dt.timedelta),
    _Kind("offset", dt.timezone, _offset_parts, dt.timezone),
    _Kind("zone", ZoneInfo, _zone_parts, ZoneInfo),
    _Kind("NA", type(pd.NA), _fields(), lambda: pd.NA),
    _Kind("NaT", type(pd.NaT), _fields(), lambda: pd.NaT),
    _Kind("Timestamp", pd.Timestamp, _fields("asm8", "tz"), _timestamp),
    _Kind("Timedelta", pd.Timedelta, _fields("asm8"), pd.Timedelta),
    _Kind(
        "Period",
        pd.Period,
        _fields("ordinal", "freqstr"),
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    _Kind("Interval", pd.Interval, _fields("left", "right", "closed"), pd.Interval),
    _Kind("scalar", np.generic, lambda x: [np.asarray(x)], lambda array: array[()]),
    _Kind("ndarray", np.ndarray, _array_parts, _array),
    _Kind("arrow", pa.Array, lambda x: [write_ipc([x]).to_pybytes()], lambda x: read_ipc(x)[0]),
    _Kind("dtype", np.dtype, lambda x: [_dtype_name(x)], pd.api.types.pandas_dtype),
    _Kind("text", pd.StringDtype, _fields("storage", "na_value"), pd.StringDtype),
    _Kind("zoned", pd.DatetimeTZDtype, _fields("unit", "tz"), pd.DatetimeTZDtype),
    _Kind(
        "categorical",
        pd.Categorical,
        lambda x: [x.codes, x.ordered, *_index_parts(x.categories)],
        lambda codes, ordered, *index: pd.Categorical.from_codes(codes, _index(*index), ordered),
    ),
    _Kind(
        "periods",
        pd.arrays.PeriodArray,
        _fields("asi8", "dtype"),
        lambda ordinals, dtype: pd.arrays.PeriodArray(ordinals, dtype=dtype),
    ),
    _Kind(
        "intervals",
        pd.arrays.IntervalArray,
        lambda x: [_index_parts(x.left), _index_parts(x.right), x.closed],
        lambda left, right, closed: pd.arrays.IntervalArray.from_arrays(
            _index(*left), _index(*right), closed
        ),
    ),
    _Kind(
        "sparse",
        pd.arrays.SparseArray,
        lambda x: [x.to_dense(), x.dtype.subtype, x.fill_value],
        lambda dense, *dtype: pd.arrays.SparseArray(dense, dtype=pd.SparseDtype(*dtype)),
    ),
)
_BY_TYPE = {kind.type: kind for kind in _KINDS}
_BY_NAME = {kind.name: kind for kind in _KINDS}
