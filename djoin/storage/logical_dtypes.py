"""The pandas dtypes of Parquet's UUID and JSON columns.

pandas reads these as objects, which are slow to join and lose their type when they are written.
Its ``ArrowDtype`` keeps the type, but can't compare, sort or group such values. The arrays here
hold Arrow data, and give pandas the objects: ``uuid.UUID`` or ``str``, and None for a null.
"""

from __future__ import annotations

import builtins
import operator
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partialmethod
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.extensions import make_array_nonempty
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from djoin.kernels.columns.arrays import Column, contiguous, objects
from djoin.kernels.columns.uuids import UUID, uuid_text
from djoin.kernels.columns.values import is_null

_PANDAS_CONTAINERS = (pd.Series, pd.Index, pd.DataFrame)


class LogicalDtype(ExtensionDtype):  # type: ignore[misc]
    """The dtype of a column of UUIDs or of JSON texts, as ``name`` says: "uuid" or "json"."""

    _metadata = ("name",)
    na_value = None
    name = ""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def type(self) -> builtins.type:
        return uuid.UUID if self.name == "uuid" else str

    @property
    def parquet_type(self) -> pa.DataType:
        """The Arrow type that is written to Parquet as this logical type."""
        return UUID if self.name == "uuid" else pa.json_(pa.large_string())

    @property
    def physical_type(self) -> pa.DataType:
        """The Arrow type in which tasks hold the values. JSON is joined as the text that it is."""
        return UUID if self.name == "uuid" else pa.large_string()

    def construct_array_type(self) -> builtins.type[LogicalArray]:
        return LogicalArray

    def __from_arrow__(self, column: Column) -> LogicalArray:
        storage = column.cast(self.parquet_type.storage_type)
        return LogicalArray(pd.arrays.ArrowExtensionArray(storage), self)

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        # pyarrow records this in the files it writes, and pandas fails on a name it doesn't know.
        return "object"


def logical_dtype(type_: pa.DataType) -> LogicalDtype | None:
    """Return the dtype for Arrow's UUID or JSON type, or None for any other."""
    if isinstance(type_, pa.JsonType):
        return LogicalDtype("json")
    return LogicalDtype("uuid") if isinstance(type_, pa.UuidType) else None


class LogicalArray(ExtensionArray):  # type: ignore[misc]
    """The values of a ``LogicalDtype``. ``storage`` is pandas' array of their bytes or text."""

    def __init__(self, storage: Any, dtype: LogicalDtype) -> None:
        self._storage, self._dtype = storage, dtype

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any, copy: bool = False) -> LogicalArray:
        stored = [_stored(value, dtype) for value in scalars]
        return LogicalDtype.__from_arrow__(dtype, pa.array(stored, dtype.parquet_type.storage_type))

    @classmethod
    def _concat_same_type(cls, arrays: Sequence[LogicalArray]) -> LogicalArray:
        parts = [array._storage for array in arrays]
        return cls(type(parts[0])._concat_same_type(parts), arrays[0].dtype)

    @classmethod
    def _from_factorized(cls, values: Any, original: LogicalArray) -> LogicalArray:
        return cls._from_sequence(values, dtype=original.dtype)

    def _values_for_factorize(self) -> tuple[Any, None]:
        return np.asarray(self), None

    @property
    def dtype(self) -> LogicalDtype:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return int(self._storage.nbytes)

    def __len__(self) -> int:
        return len(self._storage)

    def __iter__(self) -> Iterator[Any]:
        yield from self.__arrow_array__().to_pylist()

    def __getitem__(self, item: Any) -> Any:
        if pd.api.types.is_integer(item):
            return next(iter(self.take([item])))
        return LogicalArray(self._storage[item], self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        if pd.api.types.is_list_like(value):
            self._storage[key] = self._from_sequence(value, dtype=self.dtype)._storage
        else:
            self._storage[key] = _stored(value, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(objects(list(self)), dtype)

    def __arrow_array__(self, type: pa.DataType | None = None) -> Column:
        # With no rows there may be no chunk, and so nothing for a cast to give a type.
        chunks = pa.chunked_array(self._storage.__arrow_array__()).chunks
        wanted = self.dtype.parquet_type
        column = pa.chunked_array(map(wanted.wrap_array, chunks), wanted)
        return column if type is None else column.cast(type)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_str_") and self.dtype.type is str:  # What ``Series.str`` calls.
            return getattr(self.astype("str"), name)
        raise AttributeError(name)

    def isna(self) -> Any:
        return self._storage.isna()

    def copy(self) -> LogicalArray:
        return LogicalArray(self._storage.copy(), self.dtype)

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:
        fill = _stored(fill_value, self.dtype)
        taken = self._storage.take(indices, allow_fill=allow_fill, fill_value=fill)
        return LogicalArray(taken, self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pd.api.types.pandas_dtype(dtype)
        if isinstance(dtype, pd.StringDtype):
            column = contiguous(self.__arrow_array__())
            return dtype.__from_arrow__(
                uuid_text(column) if column.type == UUID else column.storage
            )
        if isinstance(dtype, pd.ArrowDtype) and dtype.type is bytes:
            return self._storage.astype(dtype)
        return super().astype(dtype, copy)

    def _reduce(self, name: str, *, keepdims: bool = False, **options: Any) -> Any:
        if name not in ("min", "max"):
            raise TypeError(f"A {self.dtype.name} column has no {name}.")
        value = getattr(builtins, name)(self.dropna(), default=None)
        return self._from_sequence([value], dtype=self.dtype) if keepdims else value

    def _compare(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        """Compare as an object column does. A single UUID may also be given as text or bytes."""
        if isinstance(other, _PANDAS_CONTAINERS):
            return NotImplemented
        if self.dtype.type is uuid.UUID and isinstance(other, str | bytes):
            with suppress(ValueError):
                other = uuid.UUID(other) if isinstance(other, str) else uuid.UUID(bytes=other)
        if pd.api.types.is_list_like(other):
            other = objects(list(other))
        return compare(pd.Series(np.asarray(self), dtype=object), other).to_numpy(copy=True)

    __eq__, __ne__ = partialmethod(_compare, operator.eq), partialmethod(_compare, operator.ne)
    __lt__, __le__ = partialmethod(_compare, operator.lt), partialmethod(_compare, operator.le)
    __gt__, __ge__ = partialmethod(_compare, operator.gt), partialmethod(_compare, operator.ge)


def _stored(value: Any, dtype: LogicalDtype) -> bytes | str | None:
    """Return a value as Arrow stores it. Raise TypeError if it is of another type."""
    if is_null(value):
        return None
    if not isinstance(value, dtype.type):
        raise TypeError(f"A {dtype.name} column can't hold {value!r}.")
    return value.bytes if isinstance(value, uuid.UUID) else str(value)


def _example(dtype: LogicalDtype) -> LogicalArray:
    """Return the two values from which Dask works out an operation's dtypes."""
    value = uuid.UUID(int=0) if dtype.type is uuid.UUID else "{}"
    return LogicalArray._from_sequence([value, value], dtype=dtype)


make_array_nonempty.register(LogicalDtype, _example)
