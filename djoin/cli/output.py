"""Write a result to standard output, one file or a folder, whole or not at all."""

import os
import re
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import dask
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from djoin.errors import InputError
from djoin.storage import csv_text

_FILES = (".csv", ".parquet")
_OWN_PART = re.compile(r"djoin-\d+\.parquet")


def check_destination(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() in (".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".gz", ".zip"):
        raise InputError(f"Can't write {path}: -o takes a .csv file, a .parquet file or a folder.")
    if not path.exists():
        return
    if path.is_dir() == _is_file(path):
        raise InputError(
            f"{path} is a {'folder' if path.is_dir() else 'file'}. Choose another name."
        )
    entries = list(path.iterdir()) if path.is_dir() else [path]
    if entries and not overwrite:
        raise InputError(f"{path} already exists. Pass --overwrite to replace it.")
    foreign = [e for e in entries if path.is_dir() and not _OWN_PART.fullmatch(e.name)]
    if foreign:
        raise InputError(f"djoin didn't write {foreign[0]}, so it won't replace that folder.")


def write(result: Any, path: Path | None, client: Any) -> None:
    if path is None:
        _write_csv(result, sys.stdout.buffer, client)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # Staged under a name that no reader takes for data, and the destination may be an input.
    with tempfile.TemporaryDirectory(prefix=".djoin-", dir=path.parent) as staging:
        staged = Path(staging, "new")
        if not _is_file(path):
            _write_folder(result, staged)
            if path.exists():
                shutil.copymode(path, staged)
                path.rename(Path(staging, "old"))
        else:
            with staged.open("wb") as file:
                (_write_csv if path.suffix.lower() == ".csv" else _write_parquet)(
                    result, file, client
                )
        os.replace(staged, path)


def _is_file(path: Path) -> bool:
    return path.suffix.lower() in _FILES


def _table(part: pd.DataFrame) -> pa.Table:
    """With no pandas notes, which pandas can't read back for nested columns."""
    columns = [pa.array(part[label]) for label in part.columns]
    columns = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in columns]
    return pa.table(columns, list(map(str, part.columns)))


def _csv_lines(part: pd.DataFrame) -> bytes:
    return csv_text.lines(_table(part))


def _in_order(result: Any, convert: Callable[[pd.DataFrame], Any], client: Any) -> Iterator[Any]:
    """From a cluster, one partition at a time."""
    parts = [dask.delayed(convert)(part) for part in result.to_delayed()]
    pending = deque(dask.compute(*parts) if client is None else client.compute(parts))
    while pending:
        yield pending.popleft() if client is None else pending.popleft().result()


def _write_csv(result: Any, file: IO[bytes], client: Any) -> None:
    schema = _table(result._meta).schema
    csv_text.require_writable(schema)
    parts = _in_order(result, _csv_lines, client)
    file.write(csv_text.header(schema) + next(parts))
    file.writelines(parts)
    file.flush()


def _write_parquet(result: Any, file: IO[bytes], client: Any) -> None:
    tables = filter(len, _in_order(result, _table, client))
    first = next(tables, _table(result._meta))
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))


def _write_part(part: pd.DataFrame, path: Path) -> bool:
    if not path.parent.is_dir():
        raise InputError(
            f"A worker can't see {path.parent.parent.parent}. Write to a folder that all machines "
            "share, or to one .parquet file, which this machine writes."
        )
    if len(part):
        pq.write_table(_table(part), path)
    return bool(len(part))


def _write_folder(result: Any, folder: Path) -> None:
    folder.mkdir()
    staged = [folder / f"djoin-{i:05}.staged" for i in range(result.npartitions)]
    writes = map(dask.delayed(_write_part), result.to_delayed(), staged)
    written = [path for path, done in zip(staged, dask.compute(*writes), strict=True) if done]
    if not written:
        pq.write_table(_table(result._meta), staged[0])
    for path in written or staged[:1]:
        path.rename(path.with_suffix(".parquet"))
