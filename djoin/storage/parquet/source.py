"""Read Parquet files straight to Arrow, in fragments of whole row groups."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from djoin.errors import InputError
from djoin.kernels.columns.arrays import Column, Dtype, conform, physical_type
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import decode_dictionary
from djoin.kernels.columns.values import plain
from djoin.messages import Message, Phrase
from djoin.plan.spec import Field
from djoin.plan.statistics import KeyRange, open_ended
from djoin.settings import size_setting
from djoin.storage.arrow_schema import meta_from_schema
from djoin.storage.files import File, in_parallel
from djoin.storage.hive import folder_columns
from djoin.storage.parquet.footers import Footer, footer_of, row_bytes
from djoin.storage.source import (
    COLUMNS_TO_READ,
    Source,
    columns_differ,
    require_columns,
    require_distinct,
)

# Reading through a small buffer spares the page faults of one allocation per column chunk.
_READ_BUFFER = 2**20


@dataclass(frozen=True)
class RowGroups:
    """A fragment that is made of consecutive row groups of one file."""

    file: File
    groups: range
    names: Mapping[Field, str]  # Each field's name in the file.
    constants: Mapping[str, Any]  # The values that the file's key=value folders give.

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        footer = footer_of(self.file)
        length = sum(footer.groups[i].num_rows for i in self.groups)
        names = [self.names.get(field) for field in fields]
        stored = [n for n in dict.fromkeys(names) if n is not None and n not in self.constants]
        # Arrow expands repeated text several times more slowly than ``decode_dictionary``.
        as_dictionary = [name for name in stored if footer.is_low_cardinality(self.groups, name)]
        try:
            with self.file.open() as stream:
                reader = pq.ParquetFile(
                    stream,
                    metadata=footer.metadata,
                    read_dictionary=as_dictionary,
                    pre_buffer=not isinstance(stream, pa.OSFile),
                    buffer_size=_READ_BUFFER,
                )
                table = reader.read_row_groups(list(self.groups), stored, use_threads=False)
        except InputError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Can't read {self.file.path}: {error}") from error
        columns = []
        for name, dtype in zip(names, dtypes, strict=True):
            column = table[name] if name in stored else self._implicit_column(name, footer, length)
            if name in as_dictionary:
                column = pa.chunked_array(map(decode_dictionary, column.chunks), pa.large_string())
            try:
                columns.append(conform(column, dtype))
            except ValueError as error:
                raise InputError(
                    f"Column {name!r} of {self.file.path} doesn't fit {dtype}: {error}."
                ) from error
        return Batch(columns, length)

    def _implicit_column(self, name: str | None, footer: Footer, length: int) -> Column:
        """Make a column that the file doesn't store: a folder's value, or else the row index."""
        if name is not None:
            return pa.repeat(self.constants[name], length)
        # pandas stores a RangeIndex as its start and step alone.
        index = (footer.schema.pandas_metadata or {}).get("index_columns") or [{}]
        described = index[0] if isinstance(index[0], dict) else {}
        first = sum(group.num_rows for group in footer.groups[: self.groups.start])
        positions = np.arange(first, first + length)
        return pa.array(described.get("start", 0) + described.get("step", 1) * positions)


class ParquetSource(Source):
    """Parquet files that are read as one frame.

    Opening them reads every footer, and raises if the files differ in their columns or have types
    that can't be unified. A fragment takes about ``djoin.partition-size`` in memory at most, unless
    it is a single row group. ``names`` gives each field's name in the files.
    """

    fragments: Sequence[RowGroups]

    def __init__(self, files: Sequence[File], columns: Sequence[Any] | None = None) -> None:
        self._footers = dict(zip(files, in_parallel(footer_of, files), strict=True))
        footers = list(self._footers.values())
        stored = _shared_schema(self._footers, columns)
        folders, constants = folder_columns(files)
        folder_fields = [field for field in folders if field.name not in stored.names]
        constants = [
            {field.name: values[field.name] for field in folder_fields} for values in constants
        ]
        with_nulls = {name for values in constants for name in values if values[name] is None}
        with_nulls |= {f.name for f in stored if _needs_nullable(f, footers)}
        meta, self.names = meta_from_schema(
            pa.schema([*stored, *folder_fields], stored.metadata), with_nulls
        )
        if columns is not None:
            require_columns(columns, list(meta.columns), files[0].path)
            meta = meta[list(columns)]
        self._rows = sum(footer.metadata.num_rows for footer in footers)
        self._row_bytes = {field.name: row_bytes(footers, field) for field in stored}
        max_rows = size_setting("partition-size") / max(1.0, sum(self._row_bytes.values()))
        fragments = [
            RowGroups(file, groups, self.names, values)
            for file, values in zip(files, constants, strict=True)
            for groups in _row_group_ranges(self._footers[file], max_rows)
        ]
        super().__init__(meta, fragments)

    def __getstate__(self) -> dict[str, Any]:
        # The footers are large, and only planning needs them, which the scheduler doesn't do.
        return {**vars(self), "_footers": {}}

    def nbytes(self, fields: Sequence[Field]) -> int:
        return int(self._rows * sum(self._row_bytes.get(self.names.get(f, ""), 8) for f in fields))

    def by_file(self) -> Source:
        runs = [list(run) for _, run in groupby(self.fragments, lambda fragment: fragment.file)]
        return self._replace([replace(r[0], groups=range(r[-1].groups.stop)) for r in runs])

    def with_dtypes(self, meta: pd.DataFrame) -> Source:
        """Return the same source, read in the dtypes of another empty frame."""
        return self._replace(meta=meta)

    def by_key_range(
        self, keys: Sequence[Field], nbytes: int
    ) -> tuple[Source, list[KeyRange]] | None:
        """Return a fragment for each row group with rows, and its range of the first key."""
        name = self.names.get(keys[0])
        if name is None:
            return None
        fragments: list[RowGroups] = []
        key_ranges = []
        in_order = self.fragments
        if name in self.fragments[0].constants:
            # The order of the folders' names isn't the order of their values.
            in_order = sorted(self.fragments, key=lambda fragment: plain(fragment.constants[name]))
        for fragment in in_order:
            footer = self._footers.get(fragment.file) or footer_of(fragment.file)
            nonempty = [i for i in fragment.groups if footer.groups[i].num_rows]
            for i in nonempty:
                constant = plain(fragment.constants.get(name))
                bounds = (
                    (constant, constant, False)
                    if name in fragment.constants
                    else footer.bounds(i, name)
                )
                if bounds is None:
                    return None
                key_ranges.append(
                    KeyRange(
                        low=(bounds[0],),
                        high=open_ended((bounds[1],), len(keys)),
                        number=len(fragments),
                        label=f"row group {i} of {fragment.file.path}",
                        nbytes=nbytes * footer.groups[i].num_rows // self._rows,
                        stray_nulls=bounds[2],
                        continues=i != nonempty[0],
                        file=fragment.file.path,
                    )
                )
                fragments.append(replace(fragment, groups=range(i, i + 1)))
        return self._replace(fragments or None), key_ranges


def _shared_schema(footers: Mapping[File, Footer], columns: Sequence[Any] | None) -> pa.Schema:
    """Return the first file's wanted columns, in types that hold every file's values."""
    (first, first_footer), *_ = footers.items()
    index = (first_footer.schema.pandas_metadata or {}).get("index_columns", [])
    wanted = None if columns is None else [*map(str, columns), *index]

    def fields_of(footer: Footer) -> pa.Schema:
        fields = [f for f in footer.schema if wanted is None or f.name in wanted]
        return pa.schema([f.with_type(_unify_text(f.type)) for f in fields], footer.schema.metadata)

    require_distinct(first_footer.schema.names, first.path)
    shared = fields_of(first_footer)
    for file, footer in footers.items():
        if footer.schema.equals(first_footer.schema):
            continue
        schema = fields_of(footer)
        if unshared := set(schema.names) ^ set(shared.names):
            raise columns_differ(first.path, file.path, min(unshared))
        try:
            shared = pa.unify_schemas([shared, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(
                Message(
                    f"{first.path} and {file.path} disagree on a column's type: {error}.",
                    "rewrite one of them",
                    Phrase("leave the column out with {}", COLUMNS_TO_READ),
                )
            ) from error
    if shared.types != fields_of(first_footer).types:
        # The dtypes that pandas recorded for the first file would narrow the wider types again.
        shared = _without_pandas_dtypes(shared)
    return shared


def _unify_text(type_: pa.DataType) -> pa.DataType:
    """Return one type for all of Arrow's kinds of text, and any other type as it is."""
    return physical_type(type_) if physical_type(type_) == pa.large_string() else type_


def _without_pandas_dtypes(schema: pa.Schema) -> pa.Schema:
    """Return the schema without the dtypes that pandas recorded, but with its index."""
    pandas_metadata = schema.pandas_metadata
    if not pandas_metadata:
        return schema
    columns = [{**column, "numpy_type": "object"} for column in pandas_metadata["columns"]]
    return schema.with_metadata({"pandas": json.dumps({**pandas_metadata, "columns": columns})})


def _needs_nullable(field: pa.Field, footers: Sequence[Footer]) -> bool:
    """Return whether a column may hold nulls that its NumPy dtype can't."""
    lacks_null = pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)
    return lacks_null and any(footer.may_hold_nulls(field.name) for footer in footers)


def _row_group_ranges(footer: Footer, max_rows: float) -> Iterator[range]:
    """Cut a file's row groups into ranges of at most ``max_rows`` rows, or of one larger group.

    A file with no row groups gives one empty range.
    """
    start = rows = 0
    for i, group in enumerate(footer.groups):
        if rows and rows + group.num_rows > max_rows:
            yield range(start, i)
            start, rows = i, 0
        rows += group.num_rows
    yield range(start, len(footer.groups))
