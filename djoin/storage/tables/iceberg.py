"""An Iceberg table's snapshots. pyiceberg finds the files, and djoin reads them."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlparse

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.serializers import NOOP_COMPRESSOR, FromByteStream, GzipCompressor
from pyiceberg.table import DataScan, ManifestGroupPlanner, Table
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import BucketTransform, IdentityTransform

from djoin.errors import InputError
from djoin.kernels.compiled import Array
from djoin.locations import locate, printable, reporting
from djoin.plan.partitioners import HashPartitioner
from djoin.storage.parquet.column_mapping import FIELD_ID, STORED_NAMES, with_metadata
from djoin.storage.parquet.footers import read_footer
from djoin.storage.paths.files import file_at
from djoin.storage.paths.remote import in_parallel
from djoin.storage.tables.iceberg_manifests import manifests_of
from djoin.storage.tables.snapshot import Bucketing, DataFile, FileId, Snapshot, unsupported


class _WithOptions(FsspecFileIO):  # type: ignore[misc]
    """pyiceberg's access to files, through file systems that have the user's own options."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        super().__init__({})
        self.options = options or {}

    def get_fs(self, scheme: str, hostname: str | None = None) -> Any:
        return fsspec.filesystem(scheme, **({} if scheme == "file" else self.options))


def opened(given: Any, options: Mapping[str, Any] | None) -> IcebergTable:
    """Return a table that is given as pyiceberg's object, or as the path of a metadata file."""
    if isinstance(given, Table):
        io = given.io if options is None else _WithOptions(options)
        return IcebergTable(given.metadata, io, given)
    io, (fs, location) = _WithOptions(options), locate(given, options)
    is_gzip = location.endswith((".gz.metadata.json", ".gz"))  # pyiceberg knows only the first.
    compression = GzipCompressor() if is_gzip else NOOP_COMPRESSOR
    with reporting("read the Iceberg metadata", os.fspath(given)), fs.open(location) as stream:
        return IcebergTable(FromByteStream.table_metadata(stream, compression=compression), io)


@dataclass(frozen=True)
class IcebergTable:
    """An Iceberg table as of one metadata file. ``io`` is pyiceberg's access to its files.

    With the ``table`` from a catalog, that may find the files itself, as a REST catalog can.
    """

    metadata: Any
    io: Any
    table: Any = None

    @property
    def name(self) -> str:
        return printable(self.metadata.location).removeprefix("file://")

    def locate(self, url: str) -> tuple[Any, str]:
        """Return the file system and the location of one of the table's files."""
        found = urlparse(url)
        if len(found.scheme) < 2 or found.scheme == "file":
            return locate(url, None)
        io = self.io if isinstance(self.io, FsspecFileIO) else FsspecFileIO(self.io.properties)
        return io.get_fs(found.scheme, found.hostname), fsspec.core.strip_protocol(url)

    def _scan(self, version: int | None) -> Any:
        if version is not None and self.metadata.snapshot_by_id(version) is None:
            raise InputError(f"{self.name} has no snapshot {version}.")
        if self.table is not None and self.table.io is self.io:
            return self.table.scan(snapshot_id=version)
        return DataScan(self.metadata, self.io, snapshot_id=version)

    def planned(self, version: int | None = None) -> list[Any]:
        """Return pyiceberg's task for each data file, which has that and its delete files."""
        with reporting("read", self.name):
            scan = self._scan(version)
            if scan.catalog and scan.catalog.supports_server_side_planning():
                tasks = scan.plan_files()
            else:
                manifests = manifests_of(scan.snapshot(), self.metadata, self.io)
                tasks = ManifestGroupPlanner(self.metadata, self.io).plan_files(list(manifests))
            return sorted(tasks, key=lambda task: task.file.file_path)

    def snapshot(self, version: int | None, tasks: Sequence[Any] | None = None) -> Snapshot:
        """Return the snapshot with this id, or the current one. ``tasks`` spares planning it."""
        tasks = self.planned(version) if tasks is None else tasks
        schema = self._scan(version).projection()
        self._require_honoured(schema, tasks)
        arrow, spec, deleted = arrow_schema(schema), self.spec_of(tasks), self._deleted_rows(tasks)
        table_schema = self._mapping(schema).serialize().to_pybytes()
        position, bucketing = bucketing_of(spec, schema)

        def data_file(task: Any) -> DataFile:
            stored = task.file
            file = replace(file_at(*self.locate(stored.file_path)), table_schema=table_schema)
            bucket = (stored.partition[position] or 0) if bucketing else 0
            constants = {
                name: pa.scalar(value, arrow.field(name).type).as_py()
                for name, value in self._constants(schema, stored)
            }
            return DataFile(id_of(task), file, bucket, constants, deleted.get(stored.file_path))

        with reporting("read", self.name):
            fs = self.locate(tasks[0].file.file_path)[0] if tasks else None
            return Snapshot(self.name, in_parallel(data_file, tasks, fs), arrow, bucketing)

    def spec_of(self, tasks: Sequence[Any]) -> Any:
        """Return the partition spec that all of these files have, or None if they differ."""
        first, *rest = {task.file.spec_id for task in tasks} or {self.metadata.default_spec_id}
        return None if rest else self.metadata.specs()[first]

    def _require_honoured(self, schema: Any, tasks: Sequence[Any]) -> None:
        for number in schema.field_ids - {field.field_id for field in schema.fields}:
            if schema.find_field(number).initial_default is not None:
                column = schema.find_column_name(number)
                raise unsupported(self.name, f"a default value for the nested field {column!r}")
        for task in tasks:
            for file in (task.file, *task.delete_files):
                is_vector = file is not task.file and file.file_format == FileFormat.PUFFIN
                if file.file_format != FileFormat.PARQUET and not is_vector:
                    raise unsupported(self.name, f"{file.file_format.name} files")
                if file.key_metadata:
                    raise unsupported(self.name, "encrypted files")

    def _mapping(self, schema: Any) -> pa.Schema:
        """Return the schema with how files know each field, as ``column_mapping`` takes it."""
        with reporting("read", self.name):
            names = dict(_mapped_names(getattr(self.metadata.name_mapping(), "root", ())))

        def known_by(field: pa.Field) -> dict[bytes, Any]:
            number = field.metadata[FIELD_ID]
            return {FIELD_ID: number, STORED_NAMES: json.dumps(names.get(int(number), []))}

        return pa.schema(with_metadata(field, known_by) for field in schema_to_pyarrow(schema))

    def _constants(self, schema: Any, file: Any) -> Iterator[tuple[str, Any]]:
        """Give the values for columns that a file may lack. A later one takes precedence."""
        columns = {field.field_id: field.name for field in schema.fields}
        for field in schema.fields:
            if field.initial_default is not None:
                yield field.name, field.initial_default
        for i, field in enumerate(self.metadata.specs()[file.spec_id].fields):
            if isinstance(field.transform, IdentityTransform) and field.source_id in columns:
                yield columns[field.source_id], file.partition[i]

    def _deleted_rows(self, tasks: Sequence[Any]) -> dict[str, Array]:
        """Return the positions of the deleted rows of each data file that has any."""
        applies_to, formats = defaultdict(set), {}
        for task in tasks:
            for file in task.delete_files:
                applies_to[file.file_path].add(task.file.file_path)
                formats[file.file_path] = file.file_format
        found = defaultdict(list)
        for url, paths in applies_to.items():
            with reporting("read", url), self.io.new_input(url).open() as stream:
                for path, positions in _positions_in(stream, url, formats[url]):
                    if path in paths:
                        found[path].append(positions)
        return {path: np.unique(np.concatenate(parts)) for path, parts in found.items()}


def id_of(task: Any) -> FileId:
    """Return the id of the data file in one of pyiceberg's tasks."""
    return FileId(task.file.file_path, frozenset(file.file_path for file in task.delete_files))


def arrow_schema(schema: Any) -> pa.Schema:
    """Return an Iceberg schema in Arrow's types, with no field ids."""
    return pa.schema(map(with_metadata, schema_to_pyarrow(schema)))


def bucketing_of(spec: Any, schema: Any) -> tuple[int, Bucketing | None]:
    """Return the position in a spec of a bucket field with djoin's hash, and its buckets."""
    columns = {field.field_id: field for field in schema.fields}
    for position, field in enumerate(spec.fields if spec else ()):
        column = columns.get(field.source_id)
        # Iceberg hashes a decimal's digits, and djoin its value.
        agrees = column is not None and not isinstance(column.field_type, types.DecimalType)
        if agrees and isinstance(field.transform, BucketTransform):
            count = field.transform.num_buckets
            return position, Bucketing(
                (columns[field.source_id].name,), count, HashPartitioner(count)
            )
    return 0, None


def _mapped_names(fields: Sequence[Any]) -> Iterator[tuple[int, list[str]]]:
    for field in fields:
        yield field.field_id, field.names
        yield from _mapped_names(field.fields)


def _positions_in(stream: Any, url: str, format: Any) -> Iterator[tuple[str, Array]]:
    """Give each data file that a delete file names, and the positions that it deletes there."""
    if format == FileFormat.PUFFIN:
        for vector in deletion_vectors_from_puffin_file(PuffinFile(stream.read())):
            yield vector.referenced_data_file, vector.to_vector().cast(pa.int64()).to_numpy()
        return
    footer = read_footer(stream, printable(url), stream.seek(0, os.SEEK_END))
    table = pq.ParquetFile(stream, metadata=footer.metadata).read(["file_path", "pos"])
    by_file = table.group_by("file_path").aggregate([("pos", "list")])
    for path, positions in zip(by_file["file_path"].to_pylist(), by_file["pos_list"], strict=True):
        yield path, positions.values.to_numpy()
