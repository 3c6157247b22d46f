"""Choose the pandas dtypes in which Arrow data can be read without changing a value."""

import json
import re
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.compat.operations.metas import empty_frame, no_values
from djoin.kernels.columns.arrays import UNKNOWN_CATEGORIES, Dtype, nullable, physical_type
from djoin.plan.spec import Field, Level
from djoin.storage.logical_dtypes import logical_dtype

# The Arrow names that pandas and Dask give to an index level that has no name.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")

_ARROW_BACKED = ("nested", "decimal", "date", "time", "binary", "large_binary", "binary_view")

# pandas tells Arrow of its period and interval types only when it first converts one. Until then
# Arrow would read them as integers and structs.
pa.array(pd.array([], "period[D]"))


def meta_from_schema(
    schema: pa.Schema, with_nulls: Collection[str]
) -> tuple[pd.DataFrame, dict[Field, str]]:
    """Return an empty frame for the schema, and the Arrow name of each column and index level.

    ``with_nulls`` names the fields that may hold nulls, which get nullable dtypes. An index level
    that isn't stored as a column has no Arrow name.
    """
    pandas_metadata = schema.pandas_metadata or {}
    described = {name_described(column): column for column in pandas_metadata.get("columns", ())}
    dtypes = {}
    for field in schema:
        column = described.get(field.name, {})
        zone = (column.get("metadata") or {}).get("timezone")
        dtype = _lossless_dtype(field.type, column.get("numpy_type", "object"), zone)
        dtypes[field.name] = nullable(dtype) if field.name in with_nulls else dtype
    index = pandas_metadata.get("index_columns", ())
    stored = [name for name in index if isinstance(name, str) and name in dtypes]
    levels = [
        pd.Index(no_values(dtypes[name]), name=_level_name(name, described), dtype=dtypes[name])
        for name in stored
    ] or [pd.RangeIndex(0, name=next((x["name"] for x in index if isinstance(x, dict)), None))]
    columns = [name for name in dtypes if name not in stored]
    labels = _labels(columns, pandas_metadata)
    meta = empty_frame(labels, [dtypes[name] for name in columns], levels)
    names: dict[Field, str] = {Level(i): name for i, name in enumerate(stored)}
    return meta, names | dict(zip(labels, columns, strict=True))


def is_unnamed_index(name: Any) -> bool:
    """Return whether this is a stand-in for the name of an index level that has none."""
    return isinstance(name, str) and _UNNAMED_INDEX.fullmatch(name) is not None


def name_described(column: Mapping[str, Any]) -> str:
    """Return the Arrow name of a column that pandas' metadata describes."""
    return str(column.get("field_name") or column["name"])


def dtype_named(name: str) -> Dtype | None:
    """Return the dtype that pandas recorded by this name, or None if it can't read that back."""
    try:
        return pd.api.types.pandas_dtype(name)
    except (TypeError, ValueError, NotImplementedError):
        return None


def _level_name(name: str, described: Mapping[str, Mapping[str, Any]]) -> Any:
    label = described.get(name, {}).get("name", name)
    return None if is_unnamed_index(label) else label


def _labels(names: list[str], pandas_metadata: Mapping[str, Any]) -> pd.Index:
    """Return the columns' labels. pandas records how to make numbers or tuples of the names."""
    levels = pandas_metadata.get("column_indexes") or [{"numpy_type": "str", "name": None}]
    renamed = any(
        x["name"] not in (None, name_described(x)) for x in pandas_metadata.get("columns", ())
    )
    if len(levels) == 1 and levels[0]["numpy_type"] == "str" and not renamed:
        return pd.Index(names, dtype="str", name=levels[0]["name"])
    plain = {"pandas_type": "empty", "numpy_type": "object", "metadata": None}
    columns = [{**column, **plain} for column in pandas_metadata["columns"]]
    metadata = {"pandas": json.dumps({**pandas_metadata, "index_columns": [], "columns": columns})}
    table = pa.table([pa.nulls(0)] * len(names), names=names, metadata=metadata)
    return table.to_pandas(use_threads=False).columns


def _lossless_dtype(type_: pa.DataType, recorded: str, zone: str | None) -> Dtype:
    """Return the dtype for an Arrow type, given the dtype and the zone that pandas recorded.

    pandas itself would make objects of decimals, dates, times and bytes, and floats of the
    integers inside a list.
    """
    if pa.types.is_dictionary(type_):
        return pd.CategoricalDtype([UNKNOWN_CATEGORIES], type_.ordered)
    if isinstance(type_, pa.BaseExtensionType):  # These can't be hashed, and so aren't cached.
        return logical_dtype(type_) or pa.nulls(0, type_).to_pandas().dtype
    if pa.types.is_fixed_size_binary(type_) or any(
        getattr(pa.types, f"is_{name}")(type_) for name in _ARROW_BACKED
    ):
        return pd.ArrowDtype(_as_stored(type_))
    if pa.types.is_timestamp(type_) and type_.tz is None and zone:  # INT96 stores no zone.
        type_ = pa.timestamp(type_.unit, zone)
    return _simple_dtype(type_, recorded)


def _as_stored(type_: pa.DataType) -> pa.DataType:
    """Return the type with bytes for UUIDs and so on, which pandas can't hold in a nested one."""
    if isinstance(type_, pa.BaseExtensionType):
        return _as_stored(type_.storage_type)
    fields = [type_.field(i) for i in range(type_.num_fields)]
    stored = [field.with_type(_as_stored(field.type)) for field in fields]
    if stored == fields:
        return type_
    if pa.types.is_struct(type_):
        return pa.struct(stored)
    return pa.map_(*stored[0].type) if pa.types.is_map(type_) else pa.list_(stored[0])


@cache
def _simple_dtype(type_: pa.DataType, recorded: str) -> Dtype:
    dtype = dtype_named(recorded)
    if hasattr(dtype, "__from_arrow__") and not isinstance(dtype, pd.DatetimeTZDtype):
        return dtype
    if physical_type(type_) == pa.large_string():
        return pd.api.types.pandas_dtype("str")
    return pa.nulls(0, type_).to_pandas().dtype
