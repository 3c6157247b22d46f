"""Format an Arrow table as JSON Lines. Numbers keep every digit, and times are ISO 8601 text."""

import json
import math
from typing import Any

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, physical_type
from djoin.storage.export.csv_writer import as_lines, as_text, joined


def require_writable(schema: pa.Schema) -> None:
    """Raise if a column has bytes, which JSON can't hold."""
    for field in filter(lambda field: _has_bytes(field.type), schema):
        raise InputError(
            f"JSON Lines can't hold the column {field.name!r} ({field.type}). "
            "Write Parquet instead, or leave the column out."
        )


def _has_bytes(type_: pa.DataType) -> bool:
    if physical_type(type_) == pa.large_binary() or pa.types.is_fixed_size_binary(type_):
        return True
    return any(_has_bytes(type_.field(i).type) for i in range(type_.num_fields))


def lines(table: pa.Table) -> bytes:
    """Return the rows as UTF-8 lines, each of them an object."""
    members = (
        joined(f"{_dumps(name)}:", _values(column).fill_null("null"))
        for name, column in zip(table.column_names, table.columns, strict=True)
    )
    return as_lines(joined("{", joined(*members, between=","), "}"))


def _values(column: Column) -> Column:
    types = pa.types
    if (
        types.is_integer(column.type)
        or types.is_boolean(column.type)
        or types.is_decimal(column.type)
    ):
        return as_text(column)
    values = (
        column
        if types.is_nested(column.type) or types.is_floating(column.type)
        else as_text(column)
    ).to_pylist()
    return pa.array([None if _is_nan(x) else _dumps(x) for x in values], pa.large_string())


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
