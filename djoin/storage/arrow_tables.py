"""Turn a frame's partitions into Arrow tables that share one schema, for writing.

An object column gets its Arrow type from its values, so each partition may give it another. A
writer finds the types that hold them all with ``unified_schema``, and applies ``cast_table``.
"""

import datetime as dt
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.casts import cast_exactly, items_of
from djoin.kernels.columns.values import is_null, plain
from djoin.storage.arrow_schema import dtype_named
from djoin.storage.source import dtypes_of, values_of


def table_of(frame: pd.DataFrame) -> pa.Table:
    """Convert a pandas frame to Arrow. A named index is data and is kept. An unnamed one isn't."""
    try:
        table = pa.Table.from_pandas(frame, preserve_index=any(frame.index.names), nthreads=1)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"Parquet can't hold a column: {error}. Give it one type.") from error
    pandas_metadata = table.schema.pandas_metadata
    fields, dtypes = [], dtypes_of(frame)
    # An unnamed index comes last, and isn't in the schema.
    sources = zip(table.schema, pandas_metadata["columns"], dtypes, strict=False)
    for field, described, source in sources:
        if dtypes[source] == np.dtype(object):
            _require_unchanged(values_of(frame, source).to_numpy(), field.type, field.name)
        if pa.types.is_nested(field.type) or dtype_named(described["numpy_type"]) is None:
            described["numpy_type"] = "object"  # pandas can't read its own name for these back.
        if pa.types.is_dictionary(field.type):
            # The codes have one width, however many categories a partition has.
            field = field.with_type(
                pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            )
        fields.append(field)
    schema = pa.schema(fields, {"pandas": json.dumps(pandas_metadata)})
    return _readable(pa.table(list(map(cast_exactly, table.columns, schema.types)), schema=schema))


def _readable(table: pa.Table) -> pa.Table:
    """Return the table. Raise if it has a null fixed-size list that Arrow couldn't read back."""
    for field, column in zip(table.schema, table.columns, strict=True):
        if field.type.num_fields and any(map(_has_null_fixed_list, column.chunks)):
            file = pa.BufferOutputStream()
            try:
                pq.write_table(table.select([field.name]), file)
                pq.ParquetFile(pa.BufferReader(file.getvalue())).read()
            except pa.ArrowException as error:
                raise InputError(
                    f"Column {field.name!r} has a null in place of a fixed-size list, which can't "
                    "be read back from Parquet. Fill it, or store lists of any length."
                ) from error
    return table


def _has_null_fixed_list(array: pa.Array) -> bool:
    if "fixed_size_list" not in str(array.type) or not pa.types.is_nested(array.type):
        return False
    if pa.types.is_fixed_size_list(array.type) and array.null_count:
        return True
    inner = array.flatten() if pa.types.is_struct(array.type) else [items_of(array)[1]]
    return any(map(_has_null_fixed_list, inner))


def _require_unchanged(objects: Iterable[Any], type_: pa.DataType, name: str) -> None:
    """Raise if Arrow changed some of these objects to give them all the type that it inferred.

    It cuts a time to a date or to microseconds, drops a zone, and makes bytes of text.
    """
    if pa.types.is_struct(type_):
        records = [x for x in objects if isinstance(x, dict)]
        for field in type_:
            inner = (x.get(field.name) for x in records)
            _require_unchanged(inner, field.type, f"{name}.{field.name}")
    elif pa.types.is_list(type_):
        inner = (item for x in objects if not is_null(x) for item in x)
        _require_unchanged(inner, type_.value_type, f"{name}.element")
    elif pa.types.is_temporal(type_) or pa.types.is_binary(type_):
        objects = list(objects)
        if set(map(type, objects)) <= {dt.date, bytes, type(None)}:
            return
        # What happens to an object depends only on these traits, so one of each sort is tried.
        sorts = {
            (
                type(x),
                getattr(x, "tzinfo", None) is None,
                getattr(x, "nanosecond", 0) or getattr(x, "nanoseconds", 0) or None,
            ): x
            for x in objects
        }
        for value in sorts.values():
            if not is_null(value) and plain(pa.array([value], type_)[0].as_py()) != plain(value):
                raise InputError(
                    f"The objects in {name!r} would be stored as {type_}, which changes "
                    f"{value!r}. Give them one type."
                )


def table_of_batch(batch: Batch, meta: pd.DataFrame) -> pa.Table:
    """Return what ``table_of`` would for a batch of a frame's columns and index levels.

    ``meta`` is that frame with no rows. The columns must all be flat Arrow arrays.
    """
    schema, columns = table_of(meta).schema, []
    # An unnamed index comes last, and isn't in the schema.
    for column, type_, dtype in zip(
        batch.columns, schema.types, dtypes_of(meta).values(), strict=False
    ):
        has_nan = dtype.kind == "f" and not isinstance(dtype, pd.ArrowDtype)
        if has_nan and pc.any(nans := pc.is_nan(column)).as_py():
            column = pc.if_else(nans, None, column)  # To pandas NaN is null.
        columns.append(cast_exactly(column, type_))
    return pa.table(columns, schema=schema)


def regrouped(tables: Iterable[pa.Table], nbytes: int) -> Iterator[pa.Table]:
    """Give the rows of tables of one schema in fewer tables, each up to about that size."""
    run: list[pa.Table] = []
    size = 0
    for table in filter(len, tables):
        if run and size + table.nbytes > nbytes:
            yield pa.concat_tables(run)
            run, size = [], 0
        run.append(table)
        size += table.nbytes
    if run:
        yield pa.concat_tables(run)


def schema_depends_on_values(meta: pd.DataFrame) -> bool:
    """Return whether ``table_of`` may give different schemas for partitions with these dtypes."""
    return any(
        pd.api.types.is_object_dtype(dtype) or isinstance(dtype, pd.CategoricalDtype)
        for dtype in dtypes_of(meta).values()
    )


@dataclass(frozen=True)
class PartitionSchema:
    """The schema of one partition's table, and which of its columns have any value."""

    schema: pa.Schema
    with_values: frozenset[str]

    @staticmethod
    def of(table: pa.Table) -> "PartitionSchema":
        columns = zip(table.column_names, table.columns, strict=True)
        with_values = (name for name, column in columns if column.null_count < len(column))
        return PartitionSchema(table.schema, frozenset(with_values))


def unified_schema(partitions: Sequence[PartitionSchema]) -> pa.Schema:
    """Return the schema whose types are wide enough for every partition's values.

    A categorical with no categories gets an arbitrary value type. So a partition where it is all
    null has no say in its type, if another partition has values there.
    """
    with_values = frozenset().union(*(partition.with_values for partition in partitions))
    schemas = []
    for partition in partitions:
        categoricals = {f.name for f in partition.schema if pa.types.is_dictionary(f.type)}
        untyped = (categoricals & with_values) - partition.with_values
        fields = [f.with_type(pa.null()) if f.name in untyped else f for f in partition.schema]
        schemas.append(pa.schema(fields, partition.schema.metadata))
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"Partitions disagree on a column's type: {error}. Give it one."
        ) from error


def cast_table(table: pa.Table, schema: pa.Schema, destination: str) -> pa.Table:
    """Return the table in the destination's schema, or raise if that would change a value.

    A column that the table lacks is null.
    """
    names, nulls = set(table.column_names), pa.nulls(len(table))
    columns = (table[field.name] if field.name in names else nulls for field in schema)
    cast = [cast_column(*pair, destination) for pair in zip(columns, schema, strict=True)]
    return _readable(pa.table(cast, schema=schema))


def cast_column(column: Column, field: pa.Field, destination: str) -> Column:
    """Return an Arrow column as a field of the destination, or raise if a value would change."""
    try:
        return cast_exactly(column, field.type)
    except (ValueError, pa.ArrowException) as error:
        raise InputError(
            f"Column {field.name!r} is {field.type} in {destination}, and these rows don't fit it: "
            f"{error}. Convert them first."
        ) from error
