"""What the tasks of a write to an Iceberg table do: write data files, by the table's spec."""

import secrets
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import types
from pyiceberg.io.pyarrow import write_file
from pyiceberg.partitioning import PartitionFieldValue, PartitionKey, partition_record_value
from pyiceberg.schema import Schema
from pyiceberg.table import WriteTask
from pyiceberg.transforms import BucketTransform
from pyiceberg.typedef import Record

from djoin.errors import InputError
from djoin.locations import reporting
from djoin.storage.arrow_tables import regrouped
from djoin.storage.tables.evolution import TableSchema, wider_type


def promoted_type(stored: pa.DataType, new: pa.DataType) -> pa.DataType:
    """Return what ``wider_type`` does, if Iceberg lets a column be promoted to that."""
    if pa.types.is_decimal(stored):
        wider = wider_type(stored, new)
        return pa.decimal128(wider.precision - wider.scale + stored.scale, stored.scale)
    return (
        pa.int64() if stored == pa.int32() else pa.float64() if stored == pa.float32() else stored
    )


def promoted(field: Any, type_: pa.DataType) -> Any:
    """Return the Iceberg type of a column whose values have this Arrow type."""
    if pa.types.is_decimal(type_):
        return types.DecimalType(type_.precision, type_.scale)
    if type_ == pa.int64():
        return types.LongType()
    return types.DoubleType() if type_ == pa.float64() else field.field_type


@dataclass(frozen=True)
class StagedDataFile:
    """A data file that no snapshot has yet: pyiceberg's record of it, and its columns."""

    record: Any
    schema: pa.Schema


@dataclass(frozen=True)
class IcebergStager:
    """The writer of one transaction's data files. Each has ``write_uuid`` in its name.

    ``metadata`` is the table's, with any new columns. A file holds up to ``nbytes`` of rows.
    """

    schema: TableSchema
    metadata: Any
    io: Any
    write_uuid: uuid.UUID
    nbytes: int

    def stage(self, number: int, tables: Iterable[pa.Table]) -> list[StagedDataFile]:
        staged = []
        for table in regrouped(tables, self.nbytes):
            for field, column in zip(table.schema, table.columns, strict=True):
                if column.null_count and not field.nullable:
                    raise InputError(
                        f"Column {field.name!r} is required in {self.schema.table}, but these "
                        "rows have nulls there. Fill them first."
                    )
            with reporting("write to", self.schema.table):
                staged += [StagedDataFile(record, table.schema) for record in self._write(table)]
        return staged

    def _write(self, table: pa.Table) -> Iterator[Any]:
        stored = self.metadata.schema()
        fields = [
            x.model_copy(update={"field_type": promoted(x, table.schema.field(x.name).type)})
            for x in stored.fields
        ]
        schema = Schema(*fields, schema_id=stored.schema_id)
        metadata = self.metadata.model_copy(update={"schemas": [schema]})
        # A random number, so that a task that runs twice doesn't write one file twice.
        tasks = (
            WriteTask(self.write_uuid, secrets.randbits(63), schema, rows.to_batches(), None, key)
            for key, rows in _by_partition(table, metadata.spec(), schema)
        )
        yield from write_file(self.io, metadata, tasks)


class _Partition(PartitionKey):  # type: ignore[misc]
    """The values of one partition. pyiceberg's own takes a time of day's bucket for a time."""

    @property
    def partition(self) -> Any:
        return Record(
            *(
                x.value
                if isinstance(x.field.transform, BucketTransform)
                else partition_record_value(x.field, x.value, self.schema)
                for x in self.field_values
            )
        )


def _by_partition(table: pa.Table, spec: Any, schema: Any) -> Iterator[tuple[Any, pa.Table]]:
    """Give each Iceberg partition that the rows fall in, with its rows."""
    if not spec.fields:
        yield None, table
        return
    values = {}
    for i, field in enumerate(spec.fields):
        transform = field.transform.pyarrow_transform(schema.find_type(field.source_id))
        # A copy, since the transforms fail on buffers that came unaligned from another worker.
        values[str(i)] = transform(pa.concat_arrays(_source(table, schema, field.source_id).chunks))
    numbered = pa.table({**values, "row": np.arange(len(table))})
    groups = numbered.group_by(list(values), use_threads=False).aggregate([("row", "list")])
    for found, rows in zip(
        groups.select(list(values)).to_pylist(), groups["row_list"], strict=True
    ):
        key = _Partition(list(map(PartitionFieldValue, spec.fields, found.values())), spec, schema)
        yield key, table if len(groups) == 1 else table.take(rows.values)


def _source(table: pa.Table, schema: Any, field_id: int) -> Any:
    """Return the column, or the field of a struct, that has this id."""
    accessor = schema.accessor_for_field(field_id)
    column = table.column(accessor.position)
    while accessor := accessor.inner:
        column = pc.struct_field(column, accessor.position)
    return column
