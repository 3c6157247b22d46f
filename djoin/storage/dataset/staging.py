"""One partition as a staged Parquet file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from djoin.errors import InputError
from djoin.kernels.columns.arrays import cast_exactly
from djoin.storage.dataset.manifest import PART_KEY, Entry, marker_name


@dataclass(frozen=True)
class Staged:
    entry: Entry
    schema: pa.Schema


@dataclass(frozen=True)
class Stager:
    """Writes one ``djoin.write``'s files under names that no reader takes for data."""

    fs: Any
    folder: str
    write: str

    def path(self, what: int | str) -> str:
        return f"{self.folder}/_djoin-{self.write}-{what}.staged"

    def stage(self, part: pd.DataFrame, bucket: int, schema: pa.Schema | None) -> Staged | None:
        """Nothing for an empty partition. ``schema`` is the one to fit, if there is one."""
        if not self.fs.exists(f"{self.folder}/{marker_name(self.write)}"):
            raise InputError(
                f"A worker can't see {self.folder}, or another write replaced this one. "
                "Write to a folder that all machines share, one write at a time."
            )
        return self.save(table_of(part), bucket, schema) if len(part) else None

    def restage(self, bucket: int, schema: pa.Schema) -> Staged:
        with self.fs.open(self.path(bucket), "rb") as file:
            table = pq.ParquetFile(file).read()
        return self.save(table, bucket, schema)

    def save(self, table: pa.Table, bucket: int, schema: pa.Schema | None) -> Staged:
        if schema is not None:
            table = pa.table(
                [_fitted(table, field, self.folder) for field in schema], schema=schema
            )
        name = f"part-{bucket:05}-djoin-{self.write}.parquet"
        with self.created(self.path(bucket)) as file:
            notes = {**(table.schema.metadata or {}), PART_KEY: name}
            pq.write_table(table.replace_schema_metadata(notes), file)
            size = file.tell()
        return Staged(Entry(name, bucket, len(table), size), table.schema)

    @contextmanager
    def created(self, path: str) -> Iterator[IO[bytes]]:
        try:
            with self.fs.open(path, "wb") as file:
                yield file
                if isinstance(self.fs, LocalFileSystem):  # On disk before the commit can be.
                    file.flush()
                    os.fsync(file.fileno())
        except (OSError, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"Can't write to {self.folder}: {error}. What was there is unchanged."
            ) from error


def table_of(frame: pd.DataFrame) -> pa.Table:
    """A named index is data, and is kept. An unnamed one isn't."""
    try:
        table = pa.Table.from_pandas(frame, preserve_index=any(frame.index.names), nthreads=1)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"Parquet can't hold a column: {error}. Give it one type.") from error
    notes = table.schema.pandas_metadata
    fields = []
    for field, note in zip(table.schema, notes["columns"], strict=True):
        if pa.types.is_nested(field.type):
            note["numpy_type"] = "object"  # pandas can't read its own name for these back.
        if pa.types.is_dictionary(field.type):  # One width, however many categories a part has.
            field = field.with_type(
                pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            )
        fields.append(field)
    return table.cast(pa.schema(fields, {"pandas": json.dumps(notes)}))


def _fitted(table: pa.Table, field: pa.Field, folder: str) -> pa.ChunkedArray:
    column = table[field.name]
    try:
        return column if column.type == field.type else cast_exactly(column, field.type)
    except (ValueError, pa.ArrowException) as error:
        raise InputError(
            f"Column {field.name!r} is {field.type} in {folder}, and these rows don't fit it: "
            f"{error}. Convert them first."
        ) from error
