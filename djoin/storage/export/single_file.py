"""Write a Dask frame as one text or Parquet file, which appears whole or not at all.

Tasks convert the partitions, and this process writes them in order. So the workers needn't see
the destination. With ``client=None`` the frame is computed on the default scheduler. Either way
this process holds only a few partitions at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import PurePath
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

import fsspec.compression
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import infer_compression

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
from djoin.storage.export import csv_writer, json_writer
from djoin.storage.export.converted import converted
from djoin.storage.staging import StagingArea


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

    def write_text(self, frame: Any, client: Any, **options: Any) -> None:
        """Compute the frame and write it as ``stream_text`` does, compressed if its name says."""
        compression = infer_compression(self.path)
        with self._staged() as file, _compressing(file, compression, self.path) as stream:
            stream_text(frame, stream, client, **options)

    def write_parquet(self, frame: Any, client: Any) -> None:
        """Compute the frame and write it, in types that hold every partition's values."""
        meta = meta_of(frame)
        with self._staged() as file, ExitStack() as stack:
            tables = converted(frame, table_of, client)
            # Waiting for every partition delays the first write, so wait only if types can differ.
            schemas = tables.survey(_schema_unless_empty) if schema_depends_on_values(meta) else []
            schemas = [schema for schema in schemas if schema is not None]
            writer = None

            def write(table: pa.Table) -> None:
                nonlocal writer
                if writer is None:
                    schema = unified_schema(schemas) if schemas else table.schema
                    writer = stack.enter_context(pq.ParquetWriter(file, schema))
                writer.write_table(cast_table(table, writer.schema, self.path))

            tables.drain(lambda table: write(table) if len(table) else None)
            if writer is None:
                write(table_of(meta))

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


@contextmanager
def _compressing(file: IO[bytes], compression: str | None, path: str) -> Iterator[IO[bytes]]:
    if compression is None:
        yield file
    elif compression == "zip":
        name = PurePath(path).stem
        with (
            ZipFile(file, "w", ZIP_DEFLATED) as archive,
            archive.open(name, "w", force_zip64=True) as stream,
        ):
            yield stream
    else:
        with fsspec.compression.compr[compression](file, mode="wb") as stream:
            yield stream


def stream_text(
    frame: Any, file: IO[bytes], client: Any, *, format: str = "csv", spreadsheet: bool = False
) -> None:
    """Compute the frame and write it to an open file, as CSV or TSV with a header, or JSON Lines.

    With ``spreadsheet``, a cell that starts like a formula gets a ``'`` before it.
    """
    schema = _table_without_dictionaries(meta_of(frame)).schema
    # The header waits for the first partition, so that an early failure prints nothing.
    header = []
    if format == "jsonl":
        json_writer.require_writable(schema)
        lines = partial(json_writer.lines)
    else:
        csv_writer.require_writable(schema)
        sep = "\t" if format == "tsv" else ","
        header.append(csv_writer.header(schema, spreadsheet=spreadsheet, sep=sep))
        lines = partial(csv_writer.lines, spreadsheet=spreadsheet, sep=sep)

    def write(text: bytes) -> None:
        if header:
            file.write(header.pop())
        file.write(text)

    converted(frame, partial(_lines, lines), client).drain(write)


def _schema_unless_empty(table: pa.Table) -> PartitionSchema | None:
    return PartitionSchema.of(table) if len(table) else None


def _table_without_dictionaries(partition: pd.DataFrame) -> pa.Table:
    table = table_of(partition)
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def _lines(lines: Callable[[pa.Table], bytes], partition: pd.DataFrame) -> bytes:
    return lines(_table_without_dictionaries(partition))
