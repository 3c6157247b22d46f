"""Write a Dask frame as one CSV or Parquet file, which appears whole or not at all.

Tasks convert the partitions, and this process writes them in order. So the workers needn't see
the destination. With a ``distributed`` client this process holds one partition at a time. With
``client=None`` the frame is computed on the default scheduler, and this process holds all of it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import IO, Any, Generic, TypeVar

import dask
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from djoin.compat.expr import meta_of
from djoin.errors import InputError
from djoin.locations import Path, locate_destination, printable
from djoin.messages import Message, Option, Phrase
from djoin.storage.arrow_tables import (
    PartitionSchema,
    cast_table,
    schema_depends_on_values,
    table_of,
    unified_schema,
)
from djoin.storage.staging import StagingArea
from djoin.storage.text import csv_writer

T = TypeVar("T")


class SingleFile:
    """A file to write. Creating this object checks that the path is free or may be replaced.

    The rows go to a staged file, which is renamed once it is complete. So a failed write leaves
    the old file as it was, and the destination may be one of the frame's inputs.
    """

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.fs, self.path = locate_destination(path, None)
        path = printable(path)
        if self.fs.isdir(self.path):
            raise InputError(
                f"{path} is a folder. End its name with a slash to write a dataset there."
            )
        if self.fs.exists(self.path) and not overwrite:
            remedy = Phrase("pass {} to replace it", Option("overwrite", True))
            raise InputError(Message(f"{path} already exists.", remedy))

    def write_csv(self, frame: Any, client: Any, *, spreadsheet: bool) -> None:
        """Compute the frame and write it as ``stream_csv`` does."""
        with self._staged() as file:
            stream_csv(frame, file, client, spreadsheet=spreadsheet)

    def write_parquet(self, frame: Any, client: Any) -> None:
        """Compute the frame and write it, in types that hold every partition's values."""
        meta = meta_of(frame)
        with self._staged() as file:
            partitions = _ConvertedPartitions(frame, table_of, client)
            # Waiting for every partition delays the first write, so wait only if types can differ.
            schemas = partitions.map(_schema_unless_empty) if schema_depends_on_values(meta) else []
            tables = filter(len, partitions.drain())
            first = next(tables, table_of(meta))
            schemas = [schema for schema in schemas if schema is not None]
            schema = unified_schema(schemas) if schemas else first.schema
            with pq.ParquetWriter(file, schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(cast_table(table, schema, self.path))

    @contextmanager
    def _staged(self) -> Iterator[IO[bytes]]:
        """Open a staged file, which replaces the destination if the block succeeds."""
        staging = StagingArea(self.fs, self.path.rpartition("/")[0])
        staged = staging.path("output")
        self.fs.makedirs(staging.folder or "/", exist_ok=True)
        try:
            with staging.create(staged) as file:
                yield file
            staging.rename(staged, self.path)
        finally:
            with suppress(OSError):
                self.fs.rm_file(staged)


def stream_csv(frame: Any, file: IO[bytes], client: Any, *, spreadsheet: bool) -> None:
    """Compute the frame and write it to an open file as CSV with a header.

    With ``spreadsheet``, text that starts like a formula gets a ``'`` before it.
    """
    schema = _table_without_dictionaries(meta_of(frame)).schema
    csv_writer.require_writable(schema)
    convert = partial(_csv_lines, spreadsheet=spreadsheet)
    chunks = _ConvertedPartitions(frame, convert, client).drain()
    # The header waits for the first partition, so that an early failure prints nothing.
    file.write(csv_writer.header(schema, spreadsheet=spreadsheet) + next(chunks))
    for chunk in chunks:
        file.write(chunk)


class _ConvertedPartitions(Generic[T]):
    """The results of a function over a frame's partitions, left on the cluster until needed."""

    def __init__(self, frame: Any, convert: Callable[[pd.DataFrame], T], client: Any) -> None:
        tasks = [dask.delayed(convert)(partition) for partition in frame.to_delayed()]
        self._client = client
        self._pending = deque(dask.compute(*tasks) if client is None else client.compute(tasks))

    def map(self, func: Callable[[T], Any]) -> list[Any]:
        """Apply a function to each result where it lies, and return what the function gives."""
        if self._client is None:
            return [func(result) for result in self._pending]
        return list(self._client.gather(self._client.map(func, list(self._pending))))

    def drain(self) -> Iterator[T]:
        """Yield the results in order, and release each one as it is taken."""
        pending = self._pending
        while pending:
            yield pending.popleft() if self._client is None else pending.popleft().result()


def _schema_unless_empty(table: pa.Table) -> PartitionSchema | None:
    return PartitionSchema.of(table) if len(table) else None


def _table_without_dictionaries(partition: pd.DataFrame) -> pa.Table:
    table = table_of(partition)
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def _csv_lines(partition: pd.DataFrame, spreadsheet: bool) -> bytes:
    return csv_writer.lines(_table_without_dictionaries(partition), spreadsheet=spreadsheet)
