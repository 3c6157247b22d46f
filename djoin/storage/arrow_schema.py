"""Choose the pandas dtypes in which Arrow data can be read without changing a value."""

from collections.abc import Collection
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import UNKNOWN_CATEGORIES, nullable, physical_type
from djoin.plan.spec import Field, Level

_DASK_UNNAMED_INDEX = "__null_dask_index__"


def meta_from_schema(
    schema: pa.Schema, with_nulls: Collection[str]
) -> tuple[pd.DataFrame, dict[Field, str]]:
    """Return an empty frame for the schema, and the Arrow name of each column and index level.

    ``with_nulls`` names the fields that may hold nulls, which get nullable dtypes. An index level
    that isn't stored as a column has no Arrow name.
    """
    pandas_metadata = schema.pandas_metadata or {}
    index = [n for n in pandas_metadata.get("index_columns", ()) if isinstance(n, str)]
    index = [name for name in index if name in schema.names]
    meta = schema.empty_table().to_pandas(types_mapper=_arrow_backed_dtype)
    names: dict[Field, str] = {Level(i): name for i, name in enumerate(index)}
    names.update(zip(meta.columns, [n for n in schema.names if n not in index], strict=True))
    for label in meta.columns:
        meta[label] = _with_lossless_dtype(meta[label], schema.field(names[label]), with_nulls)
    levels = [
        _with_lossless_dtype(meta.index.get_level_values(i), schema.field(name), with_nulls)
        for i, name in enumerate(index)
    ]
    if levels:
        meta.index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    else:
        ranges = [n for n in pandas_metadata.get("index_columns", ()) if isinstance(n, dict)]
        meta.index = pd.RangeIndex(0, name=ranges[0]["name"] if ranges else None)
    if meta.index.name == _DASK_UNNAMED_INDEX:
        meta.index.name = None
    return meta, names


def _arrow_backed_dtype(type_: pa.DataType) -> pd.ArrowDtype | None:
    """Return an Arrow-backed dtype for a type that pandas would otherwise spoil, or None.

    pandas would make objects of these values, and floats of the integers inside a list.
    """
    tests = ("nested", "decimal", "date", "time", "binary", "large_binary", "fixed_size_binary")
    return pd.ArrowDtype(type_) if any(getattr(pa.types, f"is_{t}")(type_) for t in tests) else None


def _with_lossless_dtype(empty: Any, field: pa.Field, with_nulls: Collection[str]) -> Any:
    """Return the empty Series or Index in a dtype that holds all of the field's values."""
    if empty.dtype == object and physical_type(field.type) == pa.large_string():
        return empty.astype("str")
    if isinstance(empty.dtype, pd.CategoricalDtype):
        return empty.astype(pd.CategoricalDtype([UNKNOWN_CATEGORIES], empty.dtype.ordered))
    return empty.astype(nullable(empty.dtype)) if field.name in with_nulls else empty
