"""Write a result to standard output, one file or a folder, whole or not at all."""

import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

import dask
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import djoin
from djoin.errors import InputError
from djoin.storage.dataset.staging import Stager, table_of
from djoin.storage.dataset.writer import Destination
from djoin.storage.files import locate
from djoin.storage.text import csv_writer as csv_text

_FILES = (".csv", ".parquet")
_OTHER_FILES = (".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".gz", ".zip")


def check_destination(path: str, overwrite: bool) -> None:
    if path.lower().endswith(_OTHER_FILES):
        raise InputError(f"Can't write {path}: -o takes a .csv file, a .parquet file or a folder.")
    if not path.lower().endswith(_FILES):
        Destination(path, None, overwrite, append=False)
        return
    fs, found = locate(path, None)
    if fs.isdir(found):
        raise InputError(f"{path} is a folder. End its name with a slash to write a dataset there.")
    if fs.exists(found) and not overwrite:
        raise InputError(f"{path} already exists. Pass --overwrite to replace it.")


def write(result: Any, path: str | None, client: Any, overwrite: bool, spreadsheet: bool) -> None:
    if path is None:
        _write_csv(result, sys.stdout.buffer, client, spreadsheet)
        return
    if not path.lower().endswith(_FILES):
        djoin.write(result, path, overwrite=overwrite)
        return
    fs, found = locate(path, None)
    stager = Stager(fs, found.rpartition("/")[0], uuid.uuid4().hex[:12])
    fs.makedirs(stager.folder or "/", exist_ok=True)
    try:
        with stager.created(stager.path("output")) as file:
            if path.lower().endswith(".csv"):
                _write_csv(result, file, client, spreadsheet)
            else:
                _write_parquet(result, file, client)
        fs.mv(stager.path("output"), found)
    finally:
        with suppress(OSError):
            fs.rm_file(stager.path("output"))


def _plain_table(part: pd.DataFrame) -> pa.Table:
    table = table_of(part)
    columns = [
        c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in table.columns
    ]
    return pa.table(columns, table.column_names)


def _csv_lines(part: pd.DataFrame, spreadsheet: bool) -> bytes:
    return csv_text.lines(_plain_table(part), spreadsheet)


def _in_order(result: Any, convert: Callable[[pd.DataFrame], Any], client: Any) -> Iterator[Any]:
    """From a cluster, one partition at a time."""
    parts = [dask.delayed(convert)(part) for part in result.to_delayed()]
    pending = deque(dask.compute(*parts) if client is None else client.compute(parts))
    while pending:
        yield pending.popleft() if client is None else pending.popleft().result()


def _write_csv(result: Any, file: IO[bytes], client: Any, spreadsheet: bool) -> None:
    schema = _plain_table(result._meta).schema
    csv_text.require_writable(schema)
    parts = _in_order(result, partial(_csv_lines, spreadsheet=spreadsheet), client)
    file.write(csv_text.header(schema, spreadsheet) + next(parts))
    for part in parts:
        file.write(part)


def _write_parquet(result: Any, file: IO[bytes], client: Any) -> None:
    tables = filter(len, _in_order(result, table_of, client))
    first = next(tables, table_of(result._meta))
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))
