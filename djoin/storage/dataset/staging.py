"""What a dataset write's tasks do: each stores one partition as one bucket's staged file."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from djoin.errors import InputError
from djoin.kernels.columns.batch import Batch
from djoin.storage.arrow_tables import PartitionSchema, cast_table, table_of, table_of_batch
from djoin.storage.dataset.manifest import PART_KEY, FileEntry, marker_name
from djoin.storage.staging import StagingArea


@dataclass(frozen=True)
class StagedFile:
    """A data file that is written but not yet renamed, with its entry for the manifest."""

    entry: FileEntry
    columns: PartitionSchema

    @property
    def schema(self) -> pa.Schema:
        return self.columns.schema


class BucketStager(StagingArea):
    """The staging area of one ``djoin.write``, which holds one Parquet file for each bucket.

    Where a method takes a ``schema``, the rows are cast to it. With None they keep their own.
    """

    def stage(
        self,
        meta: pd.DataFrame,
        schema: pa.Schema | None,
        bucket: int,
        parts: Iterable[pd.DataFrame | Batch],
    ) -> StagedFile | None:
        """Write a partition's parts as its bucket's file. An empty partition gets no file."""
        self._require_marker(bucket)
        tables = (
            table_of_batch(part, meta) if isinstance(part, Batch) else table_of(part)
            for part in filter(len, parts)
        )
        first = next(tables, None)
        return None if first is None else self.save(chain([first], tables), bucket, schema)

    def restage(self, bucket: int, schema: pa.Schema) -> StagedFile:
        """Write a bucket's staged file again, in the schema that all buckets share."""
        with self.fs.open(self.path(bucket), "rb") as file:
            table = pq.ParquetFile(file).read()
        return self.save([table], bucket, schema)

    def save(self, tables: Iterable[pa.Table], bucket: int, schema: pa.Schema | None) -> StagedFile:
        """Write tables of one schema as a bucket's file, with its final name in its metadata."""
        name, rows = f"part-{bucket:05}-djoin-{self.write_id}.parquet", 0
        with self.create(self.path(bucket)) as file:
            with ExitStack() as stack:
                for table in tables:
                    table = table if schema is None else cast_table(table, schema, self.folder)
                    if not rows:
                        columns = PartitionSchema.of(table)
                        named = table.schema.with_metadata(
                            {**(table.schema.metadata or {}), PART_KEY: name}
                        )
                        writer = stack.enter_context(pq.ParquetWriter(file, named))
                    writer.write_table(table)
                    rows += len(table)
            size = file.tell()
        self._require_marker(bucket)
        return StagedFile(FileEntry(name, bucket, rows, size), columns)

    def _require_marker(self, bucket: int) -> None:
        """Raise if the write has ended, and remove a file that was staged after its end."""
        if self.fs.exists(f"{self.folder}/{marker_name(self.write_id)}"):
            return
        with suppress(OSError):
            self.fs.rm_file(self.path(bucket))
        raise InputError(
            f"A worker can't see {self.folder}, or another write replaced this one. "
            "Write to a folder that all machines share, one write at a time."
        )
