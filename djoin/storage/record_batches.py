"""Read Arrow IPC (Feather) and ORC files, which pyarrow decodes a batch or a stripe at a time."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype
from djoin.kernels.columns.batch import Batch
from djoin.plan.resources import Resources
from djoin.plan.spec import Field
from djoin.storage.arrow_schema import meta_from_schema, name_described
from djoin.storage.folder_keys import FilesInFolders
from djoin.storage.parquet.schema import common_types
from djoin.storage.paths.files import BINARY_FORMATS, File
from djoin.storage.paths.hive import folder_columns
from djoin.storage.paths.remote import in_parallel
from djoin.storage.source import (
    Source,
    columns_of_parts,
    in_dtype,
    require_columns,
    require_distinct,
)

_IPC_FILE_MAGIC = b"ARROW1"  # The stream format has none, and no footer to find a batch by.


class _Outline(NamedTuple):
    """What a file's footer says. For an IPC stream, the rows are estimated."""

    schema: pa.Schema
    rows: int
    batches: int


@dataclass(frozen=True)
class _Batches:
    """A fragment that is a run of one file's batches. All of an IPC stream counts as one."""

    file: File
    format: str
    batches: range
    names: Mapping[Field, str]
    constants: Mapping[str, Any]
    rows: float

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        names = [self.names.get(field) for field in fields]
        with _opened(self.file, self.format) as reader:
            table = reader.read(self.batches, names)
            table.validate(full=True)  # The kernels trust offsets, and these are a file's own.
        return Batch([self._column(table, *x) for x in zip(names, dtypes, strict=True)], len(table))

    def _column(self, table: pa.Table, name: str | None, dtype: Dtype) -> Column:
        if name is None:
            column = pa.array(np.arange(len(table)))
        elif name in table.schema.names:
            column = table[name]
        else:
            column = pa.repeat(self.constants.get(name), len(table))
        return in_dtype(column, dtype, name, self.file.path)


class BatchFiles(FilesInFolders):
    """IPC or ORC files that are read as one frame. Each is one fragment until the source is cut.

    Their footers have no sizes of columns, so those are taken from the largest file's first batch.
    """

    fragments: Sequence[_Batches]

    def __init__(self, files: Sequence[File], format: str, columns: Sequence[Any] | None) -> None:
        outlines = in_parallel(lambda file: _outline(file, format), files)
        schemas = {file.path: x.schema for file, x in zip(files, outlines, strict=True)}
        folders, constants = folder_columns(files)
        schema, lacking = _shared_schema(schemas, folders, columns)
        stored = {name for found in schemas.values() for name in found.names}
        self.folder_labels = [name for name in folders.names if name not in stored]
        without_nulls = {x.name for x in folders if all(v[x.name] is not None for v in constants)}
        for column in (schema.pandas_metadata or {}).get("columns", ()):
            without_nulls.add(name_described(column))  # The dtype that pandas recorded holds them.
        with_nulls = {x.name for x in schema if x.name not in without_nulls}
        meta, self._names = meta_from_schema(schema, with_nulls)
        self.lacking = {f: lacking[name] for f, name in self._names.items() if name in lacking}
        require_columns(columns or (), list(meta.columns), files[0].path)
        self.num_rows = sum(outline.rows for outline in outlines)
        self._widths = _widths(max(files, key=lambda file: file.size), format)
        self._files = [
            _Batches(file, format, range(outline.batches), self._names, values, outline.rows)
            for file, outline, values in zip(files, outlines, constants, strict=True)
        ]
        super().__init__(meta if columns is None else meta[list(columns)], self._files)

    def nbytes(self, fields: Sequence[Field]) -> int:
        return int(self.num_rows * sum(self._widths.get(self._names.get(x), 8) for x in fields))

    def fragment_sizes(self) -> Sequence[float]:
        return [fragment.rows for fragment in self.fragments]

    def cut(self, resources: Resources) -> Source:
        width, pieces = self.nbytes(list(self._names)) / max(1, self.num_rows), []
        for whole in self._files:
            batches = len(whole.batches)
            count = max(1, min(batches, math.ceil(whole.rows * width / resources.read_bytes)))
            edges = pairwise(batches * i // count for i in range(count + 1))
            pieces += [replace(whole, batches=range(*x), rows=whole.rows / count) for x in edges]
        return self._replace(pieces)

    def by_file(self) -> Source:
        return self._replace(self._files)


def _shared_schema(
    schemas: Mapping[str, pa.Schema], folders: pa.Schema, columns: Sequence[Any] | None
) -> tuple[pa.Schema, dict[str, str]]:
    """Return the schema of the files and their folders, and the source's ``lacking``."""
    for path, schema in schemas.items():
        require_distinct(schema.names, path)
    first, *rest = schemas.values()
    if all(schema == first for schema in rest):
        stored, lacking = first, dict[str, str]()
    else:
        wanted = columns and [str(x) for x in columns if x not in folders.names]
        names, lacking = columns_of_parts({path: x.names for path, x in schemas.items()}, wanted)
        types = {
            path: {f.name: f.type for f in x if f.name in names} for path, x in schemas.items()
        }
        shared, _ = common_types(types)
        stored = pa.schema([(name, shared[name]) for name in names])
    fields = [*stored, *(field for field in folders if field.name not in stored.names)]
    return pa.schema(fields, stored.metadata), lacking


def _outline(file: File, format: str) -> _Outline:
    with _opened(file, format) as reader:
        return reader.outline()


def _widths(file: File, format: str) -> dict[str | None, float]:
    """Return the bytes that a row takes in each column of the file's first batch."""
    with _opened(file, format) as reader:
        first = reader.first_batch()
    return {name: first[name].nbytes / len(first) for name in first.schema.names} if first else {}


@contextmanager
def _opened(file: File, format: str) -> Iterator[_Orc | _IpcFile | _IpcStream]:
    """Yield the file's reader, and report whatever fails in the block."""
    try:
        with file.open() as stream:
            has_footer = stream.read(len(_IPC_FILE_MAGIC)) == _IPC_FILE_MAGIC
            stream.seek(0)
            yield (_Orc if format == "orc" else _IpcFile if has_footer else _IpcStream)(stream)
    except InputError:
        raise
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Can't read {file.path} as {BINARY_FORMATS[format]}: {error}") from error


def _positions(schema: pa.Schema, names: Sequence[str | None]) -> list[int]:
    """Return where a file has these columns. Both readers would take none to mean all."""
    return [i for i, name in enumerate(schema.names) if name in names] or [0]


class _Orc:
    def __init__(self, stream: Any) -> None:
        from pyarrow import orc  # Some builds lack it.

        self._file = orc.ORCFile(stream)

    def outline(self) -> _Outline:
        return _Outline(self._file.schema, self._file.nrows, self._file.nstripes)

    def first_batch(self) -> pa.RecordBatch | None:
        return self._file.read_stripe(0) if self._file.nstripes else None

    def read(self, batches: range, names: Sequence[str | None]) -> pa.Table:
        schema = self._file.schema
        fields = [schema.field(i) for i in _positions(schema, names)]
        found = (self._file.read_stripe(i, [x.name for x in fields]) for i in batches)
        return pa.Table.from_batches(found, pa.schema(fields))


class _IpcFile:
    def __init__(self, stream: Any) -> None:
        self._stream, self._file = stream, pa.ipc.open_file(stream)

    def outline(self) -> _Outline:
        rows = ds.IpcFileFormat().make_fragment(self._stream).count_rows()
        return _Outline(self._file.schema, rows, self._file.num_record_batches)

    def first_batch(self) -> pa.RecordBatch | None:
        return next(
            filter(len, map(self._file.get_batch, range(self._file.num_record_batches))), None
        )

    def read(self, batches: range, names: Sequence[str | None]) -> pa.Table:
        file = pa.ipc.open_file(self._stream, options=_only(self._file.schema, names))
        return pa.Table.from_batches(map(file.get_batch, batches), file.schema)


class _IpcStream:
    def __init__(self, stream: Any) -> None:
        self._stream, self._batches = stream, pa.ipc.open_stream(stream)

    def outline(self) -> _Outline:
        first, used = self.first_batch(), self._stream.tell()
        rows = len(first or ()) * self._stream.seek(0, os.SEEK_END) // used
        return _Outline(self._batches.schema, rows, 1)

    def first_batch(self) -> pa.RecordBatch | None:
        return next(filter(len, self._batches), None)

    def read(self, batches: range, names: Sequence[str | None]) -> pa.Table:
        self._stream.seek(0)
        options = _only(self._batches.schema, names)
        return pa.ipc.open_stream(self._stream, options=options).read_all()


def _only(schema: pa.Schema, names: Sequence[str | None]) -> pa.ipc.IpcReadOptions:
    return pa.ipc.IpcReadOptions(included_fields=_positions(schema, names), use_threads=False)
