"""Find the one schema in which several Parquet files are read."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.arrays import physical_type
from djoin.messages import Message
from djoin.storage.arrow_schema import is_unnamed_index, name_described
from djoin.storage.parquet.decoding.int96 import in_microseconds
from djoin.storage.parquet.footers import Footer
from djoin.storage.paths.files import File
from djoin.storage.source import LEAVE_COLUMN_OUT, columns_of_parts, require_distinct


def shared_schema(
    footers: Mapping[File, Footer], wanted: Sequence[str] | None
) -> tuple[pa.Schema, dict[str, str]]:
    """Return the wanted columns and the index, in types that hold every file's values.

    The second item maps each of them that some file lacks to that file's path.
    """
    variants = _variants(footers)
    for path, footer in variants.items():
        require_distinct(footer.schema.names, path)
    stored = {name for footer in variants.values() for name in footer.leaves}
    parts = {path: _names_in(footer, stored) for path, footer in variants.items()}
    pandas_metadata = _shared_pandas_metadata(list(variants.values()))
    index = [name for name in pandas_metadata.get("index_columns", ()) if isinstance(name, str)]
    if wanted is not None:
        known = {name for names in parts.values() for name in names}
        wanted = [name for name in dict.fromkeys([*wanted, *index]) if name in known]
    names, lacking = columns_of_parts(parts, wanted)
    names = list(dict.fromkeys([*names, *(name for name in index if name in stored)]))
    coarse = in_microseconds(footers, set(names))
    types, widened = _shared_types(variants, set(names), coarse)
    if pandas_metadata and widened:
        # The dtypes that pandas recorded for one file would narrow the wider types again.
        described = [{**column, "numpy_type": "object"} for column in pandas_metadata["columns"]]
        pandas_metadata = {**pandas_metadata, "columns": described}
    metadata = {"pandas": json.dumps(pandas_metadata)} if pandas_metadata else None
    return pa.schema([(name, types[name]) for name in names], metadata), lacking


def _variants(footers: Mapping[File, Footer]) -> dict[str, Footer]:
    """Return, by path, the first file of each run of files that have the same columns."""
    variants, last = {}, None
    for file, footer in footers.items():
        same = last is not None and footer.schema.equals(last.schema) and footer.int96 == last.int96
        if not same:
            variants[file.path] = last = footer
    return variants


def _names_in(footer: Footer, stored: Collection[str]) -> list[str]:
    """Return the names of a file's columns and named index levels.

    A named ``RangeIndex`` counts if its name is among those that any file ``stored``.
    """
    unnamed = set(filter(is_unnamed_index, _stored_index(footer)))
    names = [name for name in footer.schema.names if name not in unnamed]
    counted = str(footer.range_index.get("name") or "")
    return [*names, counted] if counted and counted in stored and counted not in names else names


def _stored_index(footer: Footer) -> list[str]:
    described = footer.pandas_metadata.get("index_columns", ())
    return [name for name in described if isinstance(name, str) and name in footer.leaves]


def _shared_pandas_metadata(footers: Sequence[Footer]) -> dict[str, Any]:
    """Return what pandas recorded of the files, with the index that they have together.

    That is the first index that a file stores. pandas stores none for a range, and a filter is
    enough to make the difference. A level that the first file has as a column stays one.
    """
    recorded = [footer.pandas_metadata for footer in footers if footer.pandas_metadata]
    if len(footers) == 1 or not recorded:
        return footers[0].pandas_metadata
    columns = {name_described(x): x for metadata in reversed(recorded) for x in metadata["columns"]}
    index = next(filter(None, map(_stored_index, footers)), [])
    as_columns = set(footers[0].leaves).difference(_stored_index(footers[0]))
    unnamed = filter(is_unnamed_index, index)
    fits = as_columns.isdisjoint(index) and all(_all_can_give(footers, name) for name in unnamed)
    ranges = [footers[0].range_index] if footers[0].range_index else []
    shared = index if index and fits else ranges
    return {**recorded[0], "columns": list(columns.values()), "index_columns": shared}


def _all_can_give(footers: Sequence[Footer], level: str) -> bool:
    """Return whether every file stores an unnamed level, or its row numbers can stand in."""
    types = [footer.schema.field(level).type for footer in footers if level in footer.leaves]
    return len(types) == len(footers) or all(type_ == pa.int64() for type_ in types)


def _shared_types(
    footers: Mapping[str, Footer], names: Collection[str], coarse: Collection[str]
) -> tuple[dict[str, pa.DataType], bool]:
    """Return each column's type over all files, and whether the files differ in any type.

    ``coarse`` names the INT96 columns to read in microseconds.
    """
    by_file = {}
    for path, footer in footers.items():
        fields = by_file[path] = {x.name: x.type for x in footer.schema if x.name in names}
        if in_micros := footer.int96.intersection(coarse):
            schema = footer.reader(
                pa.BufferReader(b""), coerce_int96_timestamp_unit="us"
            ).schema_arrow
            fields.update((name, schema.field(name).type) for name in in_micros)
    return common_types(by_file)


def common_types(
    by_file: Mapping[str, Mapping[str, pa.DataType]],
) -> tuple[dict[str, pa.DataType], bool]:
    """Return the type for each column of some files, by path, and whether they differ in any."""
    found: dict[str, tuple[pa.DataType, str]] = {}
    widened = False
    for path, fields in by_file.items():
        for name, type_ in fields.items():
            if pa.types.is_string(type_) or pa.types.is_string_view(type_):
                type_ = physical_type(type_)
            before, first = found.setdefault(name, (type_, path))
            if before == type_:
                continue
            if (wider := _wider(before, type_)) is None:
                raise InputError(
                    Message(
                        f"{first} and {path} disagree on the type of the column {name!r}: "
                        f"{before} and {type_}.",
                        "rewrite one of them",
                        LEAVE_COLUMN_OUT,
                    )
                )
            found[name], widened = (wider, path if pa.types.is_null(before) else first), True
    return {name: type_ for name, (type_, _) in found.items()}, widened


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """Return a type for the values of two different types, or None if there is none."""
    if pa.types.is_null(first) or pa.types.is_null(second):
        return second if pa.types.is_null(first) else first
    if isinstance(first, pa.JsonType) and isinstance(second, pa.JsonType):
        return first
    if pa.types.is_dictionary(first) and pa.types.is_dictionary(second):
        values = _wider(first.value_type, second.value_type)
        ordered = first.ordered and second.ordered
        return None if values is None else pa.dictionary(pa.int32(), values, ordered)
    first, second = _plain_type(first), _plain_type(second)
    if getattr(first, "tz", None) and getattr(second, "tz", None):  # The instants are what counts.
        second = pa.timestamp(second.unit, first.tz)
    try:
        schemas = [pa.schema([("", type_)]) for type_ in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _plain_type(type_: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, of JSON's text or of a UUID's bytes."""
    if pa.types.is_dictionary(type_):
        type_ = type_.value_type
    if isinstance(type_, pa.UuidType):
        return type_.storage_type
    return pa.large_string() if physical_type(type_) == pa.large_string() else type_
