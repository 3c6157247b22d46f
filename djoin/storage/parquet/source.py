"""Open Parquet files as one source, and cut them into fragments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.values import NULL, kind_of, plain
from djoin.kernels.compiled import Array
from djoin.plan.estimates import ValueStats
from djoin.plan.resources import Resources
from djoin.plan.spec import Field
from djoin.plan.statistics import KeyRange, open_ended
from djoin.storage.arrow_schema import meta_from_schema
from djoin.storage.folder_keys import FilesInFolders
from djoin.storage.parquet.decoding import decoder
from djoin.storage.parquet.footers import Footer, footer_of
from djoin.storage.parquet.row_groups import RowGroups
from djoin.storage.parquet.schema import shared_schema
from djoin.storage.parquet.sizes import decoded_sizes
from djoin.storage.paths.files import File
from djoin.storage.paths.hive import folder_columns
from djoin.storage.paths.remote import in_parallel
from djoin.storage.source import (
    MOST_PIECES_UNCUT,
    Source,
    dtype_of,
    piece_bytes,
    require_columns,
    runs_within,
)

_SAMPLED_GROUPS = 32


class Declared(NamedTuple):
    """What a table's record says of its files: its schema, and two things about each file."""

    schema: pa.Schema
    constants: Sequence[Mapping[str, Any]]  # The values of columns that the file doesn't store.
    deleted: Sequence[Array | None]  # The positions of its deleted rows.


class ParquetSource(FilesInFolders):
    """Parquet files that are read as one frame.

    Opening them reads every footer, and raises if the files' columns or types can't be
    unified. Each file is one fragment until the source is ``cut``. ``names`` gives each field's
    name in the files.
    """

    fragments: Sequence[RowGroups]

    def __init__(
        self,
        files: Sequence[File],
        columns: Sequence[Any] | None = None,
        declared: Declared | None = None,
    ) -> None:
        by_file = dict(zip(files, in_parallel(footer_of, files, files[0].fs), strict=True))
        footers = list(by_file.values())
        if declared is None:
            wanted = None if columns is None else list(map(str, columns))
            stored, lacking = shared_schema(by_file, wanted)
            folders, constants = folder_columns(files)
        else:
            stored, lacking = declared.schema, {}
            folders, constants = pa.schema([]), list(map(dict, declared.constants))
        deleted = declared.deleted if declared else [None] * len(files)
        folder_fields = [field for field in folders if field.name not in stored.names]
        self.folder_labels = [field.name for field in folder_fields]
        # A column that the file stores goes before a folder of the same name.
        constants = [
            {name: value for name, value in values.items() if name not in footer.leaves}
            for footer, values in zip(footers, constants, strict=True)
        ]
        with_nulls = {name for values in constants for name in values if values[name] is None}
        with_nulls |= {f.name for f in stored if _needs_nullable(f, footers, constants)}
        whole = pa.schema([*stored, *folder_fields], stored.metadata)
        try:
            meta, self.names = meta_from_schema(whole, with_nulls)
        # Such as a zone, a dtype or a label that pandas doesn't know.
        except (pa.ArrowException, ValueError, TypeError, LookupError, SyntaxError) as error:
            raise InputError(
                f"Can't make a frame of the columns that {files[0].path} describes: {error}"
            ) from error
        lacking = {name: path for name, path in lacking.items() if name not in folders.names}
        self.lacking = {f: lacking[name] for f, name in self.names.items() if name in lacking}
        if columns is not None:
            read = set(stored.names)
            unread = [name for name in footers[0].leaves if name not in read]
            require_columns(columns, [*meta.columns, *unread], files[0].path)
            meta = meta[list(columns)]
        self.num_rows = sum(group.num_rows for footer in footers for group in footer.groups)
        self._sizes = decoded_sizes(by_file, stored)
        use_decoder = decoder.suits(self.num_rows, sum(self._sizes.columns.values()))
        self._files = [
            RowGroups(
                file, range(len(footer.groups)), self.names, values, use_decoder, None, gone, footer
            )
            for file, footer, values, gone in zip(by_file, footers, constants, deleted, strict=True)
        ]
        self._stats: dict[tuple[str, Field], ValueStats] = {}
        super().__init__(meta, self._files)

    def nbytes(self, fields: Sequence[Field]) -> int:
        sizes, unstored = self._sizes.columns, 8 * self.num_rows
        return int(sum(sizes.get(self.names.get(field, ""), unstored) for field in fields))

    def bytes_in(self, fragment: RowGroups) -> float:
        """Estimate the memory that a fragment takes, with all of the source's columns."""
        size = float(self._sizes.groups[fragment.file][list(fragment.groups)].sum())
        if fragment.rows is None:
            return size
        return size * len(fragment.rows) / int(fragment.footer.groups[fragment.groups[0]].num_rows)

    def fragment_sizes(self) -> Sequence[float]:
        return list(map(self.bytes_in, self.fragments))

    def cut(self, resources: Resources) -> ParquetSource:
        return self._replace([x for whole in self._files for x in self.pieces(whole, resources)])

    def pieces(self, whole: RowGroups, resources: Resources) -> Iterator[RowGroups]:
        """Cut a file into runs of row groups, and a row group that no task should hold into rows.

        A file with no row groups gives one empty fragment.
        """
        sizes = self._sizes.groups[whole.file].tolist()
        for groups in runs_within(sizes, resources.read_bytes):
            size = sum(sizes[groups.start : groups.stop])
            if size <= MOST_PIECES_UNCUT * piece_bytes(resources):
                yield whole.piece(groups)
                continue
            rows = whole.footer.groups[groups.start].num_rows
            count = min(rows, math.ceil(size / piece_bytes(resources)))
            for start, stop in pairwise(rows * i // count for i in range(count + 1)):
                yield whole.piece(groups, range(start, stop))

    def value_stats(self, field: Field) -> ValueStats:
        # Each join asks again. A copy of the source has a new token, and may have other types.
        if (self._token, field) not in self._stats:
            self._stats[self._token, field] = self._value_stats(field)
        return self._stats[self._token, field]

    def _value_stats(self, field: Field) -> ValueStats:
        name = self.names.get(field)
        groups = [(fragment, i) for fragment in self._files for i in fragment.groups]
        if name is None or not groups:
            return ValueStats()
        sample = [*groups[:: max(1, len(groups) // _SAMPLED_GROUPS)], groups[-1]]
        ranges = [replace(f, groups=[i]).value_ranges(field, None)[0] for f, i in sample]
        ends = [end for found in ranges if found for end in found[:2] if end is not NULL]
        if None in ranges or len(set(map(kind_of, ends))) != 1:
            ends = [None]
        counts = [fragment.footer.distinct(i, name) or 0 for fragment, i in sample]
        if name in self.fragments[0].constants:
            counts = [len({fragment.constants.get(name) for fragment in self.fragments})]
        nulls = any(
            f.constants[name] is None if name in f.constants else f.footer.may_hold_nulls(name)
            for f in self._files
        )
        may_be_nan = dtype_of(self.meta, field).kind == "f"
        return ValueStats(min(ends), max(ends), max(counts) or None, nulls or may_be_nan)

    def by_file(self) -> ParquetSource:
        return self._replace(self._files)

    def by_key_range(
        self, keys: Sequence[Field], nbytes: int
    ) -> tuple[Source, list[KeyRange]] | None:
        """Return a fragment for each row group with rows, and its range of the first key."""
        name = self.names.get(keys[0])
        # The bounds of a row group that is cut say nothing of the order of its pieces.
        if name is None or any(fragment.rows for fragment in self.fragments):
            return None
        fragments: list[RowGroups] = []
        key_ranges = []
        in_order = self.fragments
        if all(name in fragment.constants for fragment in self.fragments):
            # The order of the folders' names isn't the order of their values.
            in_order = sorted(self.fragments, key=lambda fragment: plain(fragment.constants[name]))
        for fragment in in_order:
            footer = fragment.footer
            nonempty = [i for i in fragment.groups if footer.groups[i].num_rows]
            for i in nonempty:
                if (bounds := fragment.bounds(i, name)) is None:
                    return None
                key_ranges.append(
                    KeyRange(
                        low=(bounds[0],),
                        high=open_ended((bounds[1],), len(keys)),
                        number=len(fragments),
                        label=f"row group {i} of {fragment.file.path}",
                        nbytes=nbytes * footer.groups[i].num_rows // self.num_rows,
                        stray_nulls=bounds[2],
                        continues=i != nonempty[0],
                        file=fragment.file.path,
                    )
                )
                fragments.append(replace(fragment.piece(range(i, i + 1)), cut_from=fragment.groups))
        if len({kind_of(r.low[0]) for r in key_ranges if r.low[0] is not NULL}) > 1:
            return None  # Such as text in one file and bytes in another.
        return self._replace(fragments or None), key_ranges


def _needs_nullable(
    field: pa.Field, footers: Sequence[Footer], constants: Sequence[Mapping[str, Any]]
) -> bool:
    """Return whether a column may hold nulls that its NumPy dtype can't."""
    lacks_null = pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)
    return lacks_null and any(
        field.name not in values and footer.may_hold_nulls(field.name)
        for footer, values in zip(footers, constants, strict=True)
    )
