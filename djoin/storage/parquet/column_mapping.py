"""Match a file's columns to those of its table, which may have renamed or dropped some since.

The table's schema says in each field's metadata how files know that field: by a number under
``FIELD_ID``, by the names under ``STORED_NAMES``, or by the number where a file has numbers.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from djoin.kernels.columns.arrays import Column
from djoin.kernels.columns.casts import DROPPED

FIELD_ID, STORED_NAMES = b"PARQUET:field_id", b"djoin.stored_names"


def declared_fields(
    stored: Iterable[pa.Field], declared: Iterable[pa.Field]
) -> dict[str, pa.Field]:
    """Return the declared field behind each stored field's name, if it still has one."""
    stored, declared = list(stored), list(declared)
    by_id = {number: field for field in declared if (number := _noted(field, FIELD_ID))}
    if by_id and any(_noted(field, FIELD_ID) for field in stored):
        found = {field.name: by_id.get(_noted(field, FIELD_ID)) for field in stored}
    else:
        names = ((x, json.loads(_noted(x, STORED_NAMES) or "[]")) for x in declared)
        by_name = {name: field for field, known_as in names for name in known_as}
        if not by_name:
            raise ValueError("it has no field ids, and its table has no name mapping.")
        # Delta's names are alike in any letter case. Those of a table with field ids aren't.
        folded = {} if by_id else {name.lower(): field for name, field in by_name.items()}
        found = {x.name: by_name.get(x.name, folded.get(x.name.lower())) for x in stored}
    return {name: field for name, field in found.items() if field is not None}


def _noted(field: pa.Field, key: bytes) -> bytes:
    return bytes((field.metadata or {}).get(key, b""))


def with_declared_names(column: Column, declared: pa.DataType) -> Column:
    """Give the fields inside a nested column their declared names, with no copy."""
    renamed = _renamed(column.type, declared)
    if renamed == column.type:
        return column
    return pa.chunked_array([chunk.view(renamed) for chunk in column.chunks], renamed)


def _renamed(stored: pa.DataType, declared: pa.DataType) -> pa.DataType:
    types = pa.types
    if types.is_struct(stored) and types.is_struct(declared):
        found = declared_fields(stored, declared)
        return pa.struct(
            _field_renamed(x, found[x.name]).with_name(found[x.name].name)
            if x.name in found
            # A later field may have taken its name.
            else x.with_name(f"dropped {x.name}").with_metadata(DROPPED)
            for x in stored
        )
    if types.is_map(stored) and types.is_map(declared):
        keys = _field_renamed(stored.key_field, declared.key_field)
        return pa.map_(keys, _field_renamed(stored.item_field, declared.item_field))
    if hasattr(stored, "value_field") and hasattr(declared, "value_field"):
        values = _field_renamed(stored.value_field, declared.value_field)
        if types.is_large_list(stored):
            return pa.large_list(values)
        return pa.list_(values, getattr(stored, "list_size", -1))
    return stored


def _field_renamed(stored: pa.Field, declared: pa.Field) -> pa.Field:
    return stored.with_type(_renamed(stored.type, declared.type))


def with_metadata(
    field: pa.Field, metadata_of: Callable[[pa.Field], Mapping[bytes, Any]] = lambda _: {}
) -> pa.Field:
    """Return a field with the metadata that a function gives it, and each field inside it."""
    type_, inside = field.type, partial(with_metadata, metadata_of=metadata_of)
    if pa.types.is_struct(type_):
        type_ = pa.struct(map(inside, type_))
    elif pa.types.is_map(type_):
        type_ = pa.map_(inside(type_.key_field), inside(type_.item_field))
    elif hasattr(type_, "value_field"):
        type_ = pa.list_(inside(type_.value_field.with_name("element")))
    return pa.field(field.name, type_, field.nullable, dict(metadata_of(field)) or None)
