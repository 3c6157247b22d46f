"""What the tasks of a write to an Iceberg table do: write data files, by the table's spec."""

import secrets
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import transforms, types
from pyiceberg.io.pyarrow import ParquetFormatWriter, schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionFieldValue, PartitionKey
from pyiceberg.schema import Schema, make_compatible_name
from pyiceberg.table import TableProperties
from pyiceberg.table.locations import load_location_provider
from pyiceberg.typedef import Record

from djoin.errors import InputError
from djoin.locations import reporting
from djoin.messages import Message
from djoin.storage.arrow_tables import regrouped
from djoin.storage.parquet.column_mapping import with_metadata
from djoin.storage.tables.evolution import TableSchema, wider_type
from djoin.storage.tables.iceberg_manifests import typed_spec
from djoin.storage.tables.iceberg_metrics import as_stored, field_values, metrics_of

_METRICS = "write.metadata.metrics."
_WRITER_THREADS = 8  # A task may write many small files, each with a store's latency.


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
class SchemaWithDefaults(TableSchema):
    """A schema that gives new rows the write default of each column that they lack."""

    iceberg: Any = None  # The same schema as pyiceberg has it.

    def fitted(
        self, tables: Iterable[pa.Table], nbytes: int
    ) -> tuple[TableSchema, Iterable[pa.Table]]:
        return super().fitted(map(self._with_defaults, tables), nbytes)

    def _with_defaults(self, table: pa.Table) -> pa.Table:
        names = set(table.schema.names)
        for field in self.iceberg.fields:
            if field.name in names:
                self._require_defaulted(field.field_type, table.schema.field(field.name).type)
            elif field.write_default is not None:
                value = pa.scalar(field.write_default, self.arrow.field(field.name).type)
                table = table.append_column(field.name, pa.repeat(value, len(table)))
        return table

    def _require_defaulted(self, stored: Any, given: pa.DataType) -> None:
        """Raise if the rows lack a nested field that has a write default."""
        if isinstance(stored, types.ListType) and hasattr(given, "value_type"):
            self._require_defaulted(stored.element_type, given.value_type)
        elif isinstance(stored, types.MapType) and pa.types.is_map(given):
            self._require_defaulted(stored.key_type, given.key_type)
            self._require_defaulted(stored.value_type, given.item_type)
        elif stored.is_struct and pa.types.is_struct(given):
            for field in stored.fields:
                if field.name in given.names:
                    self._require_defaulted(field.field_type, given.field(field.name).type)
                elif field.write_default is not None:
                    name = self.iceberg.find_column_name(field.field_id)
                    cause = f"djoin can't write the default of {name!r}, nested in {self.table}."
                    raise InputError(Message(cause, "give the rows that field"))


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

    def _write(self, table: pa.Table) -> list[Any]:
        stored = self.metadata.schema()
        fields = [
            x.model_copy(update={"field_type": promoted(x, table.schema.field(x.name).type)})
            for x in stored.fields
        ]
        schema, spec = Schema(*fields), typed_spec(self.metadata, self.metadata.default_spec_id)
        with ThreadPoolExecutor(_WRITER_THREADS) as pool:
            write = partial(self._write_file, table.select([x.name for x in fields]), schema)
            return list(pool.map(write, _partitions(table, spec, schema)))

    def _write_file(self, table: pa.Table, schema: Any, partition: tuple[Any, Any]) -> Any:
        # pyiceberg's write_file would turn a null list of structs into an empty one.
        (key, rows), properties = partition, self.metadata.properties
        table = table if rows is None else table.take(rows)
        # A random number, so that a task that runs twice doesn't write one file twice.
        name = f"00000-{secrets.randbits(63)}-{self.write_uuid}.parquet"
        provider = load_location_provider(self.metadata.location, properties)
        output = self.io.new_output(provider.new_data_location(name, key))
        names = ({"name": make_compatible_name(x.name)} for x in schema.fields)
        in_file = Schema(
            *(x.model_copy(update=y) for x, y in zip(schema.fields, names, strict=True))
        )
        numbered = (with_metadata(x, lambda y: y.metadata) for x in schema_to_pyarrow(in_file))
        unmeasured = {k: v for k, v in properties.items() if not k.startswith(_METRICS)}
        unmeasured[TableProperties.DEFAULT_WRITE_METRICS_MODE] = "none"
        with ParquetFormatWriter(output, in_file, unmeasured) as writer:
            writer.write(pa.Table.from_arrays(table.columns, schema=pa.schema(numbered)))
        written = writer.result()
        return DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=output.location,
            file_format=FileFormat.PARQUET,
            partition=key.partition if key else Record(),
            record_count=len(table),
            file_size_in_bytes=len(output),
            column_sizes=written.column_sizes,
            split_offsets=written.split_offsets,
            **metrics_of(table, schema, properties),
        )


class _Partition(PartitionKey):  # type: ignore[misc]
    """The values of one partition, which are given as a manifest has them."""

    @property
    def partition(self) -> Any:
        kinds = (x.field_type for x in self.partition_spec.partition_type(self.schema).fields)
        return Record(
            *(
                uuid.UUID(bytes=x.value) if x.value and kind == types.UUIDType() else x.value
                for x, kind in zip(self.field_values, kinds, strict=True)
            )
        )


def _partitions(table: pa.Table, spec: Any, schema: Any) -> Iterator[tuple[Any, Any]]:
    """Give each Iceberg partition that the rows fall in, with their numbers or None for all."""
    if not spec.fields:
        yield None, None
        return
    values = {str(i): _transformed(table, schema, x) for i, x in enumerate(spec.fields)}
    numbered = pa.table({**values, "row": np.arange(len(table))})
    groups = numbered.group_by(list(values), use_threads=False).aggregate([("row", "list")])
    for found, rows in zip(
        groups.select(list(values)).to_pylist(), groups["row_list"], strict=True
    ):
        key = _Partition(list(map(PartitionFieldValue, spec.fields, found.values())), spec, schema)
        yield key, None if len(groups) == 1 else rows.values


def _transformed(table: pa.Table, schema: Any, field: Any) -> pa.Array:
    """Return each row's value of a partition field."""
    if isinstance(field.transform, transforms.VoidTransform):  # Its column may be gone.
        return pa.nulls(len(table), pa.int32())
    # A copy, since the transforms fail on buffers that came unaligned from another worker.
    source = pa.concat_arrays(field_values(table, schema, field.source_id).chunks)
    if pa.types.is_large_binary(source.type):  # Which pyiceberg can't truncate.
        source = source.cast(pa.binary())
    if isinstance(field.transform, transforms.DayTransform) and pa.types.is_timestamp(source.type):
        # Before 1970, pyiceberg gives a day's last second to the next day.
        source = pc.floor_temporal(source, unit="day")
    transform = field.transform.pyarrow_transform(schema.find_type(field.source_id))
    return as_stored(transform(source))
