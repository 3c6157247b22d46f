"""What a dataset write's tasks do: each stores its rows as one bucket's staged file."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from djoin.errors import InputError
from djoin.locations import reporting
from djoin.storage.arrow_tables import PartitionSchema, cast_table
from djoin.storage.dataset.manifest import PART_KEY, FileEntry
from djoin.storage.staging import StagingArea
from djoin.storage.tables.evolution import TableSchema


@dataclass(frozen=True)
class StagedFile:
    """A data file that is written but not yet renamed, with its entry for the manifest."""

    path: str
    entry: FileEntry
    columns: PartitionSchema

    @property
    def schema(self) -> pa.Schema:
        return self.columns.schema


@dataclass(frozen=True, kw_only=True)
class BucketStager(StagingArea):
    """The staging area of one write to a dataset, which holds a Parquet file for each bucket.

    ``lease`` is the name of the write's lease. If the write ``is_lazy``, its tasks create that.
    """

    schema: TableSchema | None
    lease: str
    is_lazy: bool

    def stage(self, number: int, tables: Iterable[pa.Table]) -> list[StagedFile]:
        """Write the rows as a bucket's file. With no rows there is no file."""
        if self.is_lazy and not self.has_lease():
            self.take_lease()
        self._require_lease(self.path(number))
        tables = filter(len, tables)
        first = next(tables, None)
        return [] if first is None else [self.save(chain([first], tables), number)]

    def restage(self, schema: pa.Schema, staged: StagedFile) -> StagedFile:
        """Write a staged file again, unless it has the schema that all buckets share."""
        if staged.schema == schema:
            return staged
        with self.fs.open(staged.path, "rb") as stream:
            file, bucket = pq.ParquetFile(stream), staged.entry.bucket
            groups = map(file.read_row_group, range(file.num_row_groups))
            return self.save((cast_table(x, schema, self.folder) for x in groups), bucket, "again")

    def save_empty(self, schema: pa.Schema, stem: str | None = None) -> StagedFile:
        """Write a file that has columns and no rows. Each attempt at a commit gets its own."""
        return self.save([schema.empty_table()], 0, f"empty{os.urandom(4).hex()}", stem)

    def save(
        self, tables: Iterable[pa.Table], bucket: int, label: str = "", stem: str | None = None
    ) -> StagedFile:
        """Write tables of one schema as a bucket's file, with its final name in its metadata."""
        name, rows = f"{stem or f'part-{bucket:05}'}-djoin-{self.write_id}.parquet", 0
        path, writer = self.path(f"{bucket}{label}"), None
        with self.create(path) as file:
            with ExitStack() as stack:
                for table in tables:
                    if writer is None:
                        columns = PartitionSchema.of(table)
                        named = table.schema.with_metadata(
                            {**(table.schema.metadata or {}), PART_KEY: name}
                        )
                        writer = stack.enter_context(pq.ParquetWriter(file, named))
                    writer.write_table(table)
                    rows += len(table)
            size = file.tell()
        self._require_lease(path)
        return StagedFile(path, FileEntry(name, bucket, rows, size), columns)

    def take_lease(self) -> None:
        with reporting("write to", self.folder):
            self.fs.makedirs(self.folder, exist_ok=True)
        with self.create(f"{self.folder}/{self.lease}"):
            pass

    def has_lease(self) -> bool:
        self.fs.invalidate_cache()
        return bool(self.fs.exists(f"{self.folder}/{self.lease}"))

    def _require_lease(self, staged: str) -> None:
        """Raise if the write has ended, and remove a file that was staged after its end."""
        if self.has_lease():
            return
        with suppress(OSError):
            self.fs.rm_file(staged)
        raise self.out_of_reach()

    def out_of_reach(self) -> InputError:
        return InputError(
            f"A worker can't see {self.folder}, or the write's files there have been removed. "
            "Write to a folder that all machines share."
        )
