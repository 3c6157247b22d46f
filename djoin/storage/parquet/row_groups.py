"""Read some row groups of a Parquet file straight to Arrow."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, Dtype, arrow_type, contiguous
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import decode_dictionary
from djoin.kernels.columns.values import NULL, plain
from djoin.kernels.compiled import Array
from djoin.locations import is_local
from djoin.plan.scalar.pruning import Ranges, ValueRange
from djoin.plan.spec import Field
from djoin.storage.parquet.column_mapping import with_declared_names
from djoin.storage.parquet.decoding import int96
from djoin.storage.parquet.decoding.chunks import among_kept
from djoin.storage.parquet.decoding.decoder import decodable
from djoin.storage.parquet.decoding.pages import read_columns
from djoin.storage.parquet.decoding.ranges import open_ranges
from djoin.storage.parquet.decoding.slices import read_slice
from djoin.storage.parquet.footers import Footer, footer_of
from djoin.storage.parquet.legacy_calendar import require_sure
from djoin.storage.paths.files import File
from djoin.storage.pruning import Part, Prunable
from djoin.storage.source import empty_batch, in_dtype


@dataclass(frozen=True)
class RowGroups(Prunable):
    """A fragment that is made of some row groups of one file, or of some ``rows`` of one group."""

    file: File
    groups: Sequence[int]
    names: Mapping[Field, str]  # Each field's name in the files. An unstored index has none.
    constants: Mapping[str, Any]  # The values that key=value folders or a table's log give.
    use_decoder: bool  # Chosen by the caller, whose settings a worker doesn't see.
    rows: range | None = None
    # The positions in the file of the rows that its table has deleted, in order.
    deleted: Array | None = dataclasses.field(default=None, compare=False, repr=False)
    known_footer: Footer | None = dataclasses.field(default=None, compare=False, repr=False)
    # The row groups of the fragment that this was cut from for a merge join.
    cut_from: Sequence[int] | None = dataclasses.field(default=None, compare=False, repr=False)
    opened: Any = dataclasses.field(default=None, compare=False, repr=False)  # See ``fetched``.

    def __reduce__(self) -> tuple[Any, ...]:
        # A footer is large, so another process reads it from the file.
        known = self.file, self.groups, self.names, self.constants, self.use_decoder, self.rows
        return type(self), (*known, self.deleted, None, self.cut_from)

    @property
    def footer(self) -> Footer:
        return self.known_footer or footer_of(self.file)

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        return self._read(fields, dtypes, coded=False)

    def read_coded(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        return self._read(fields, dtypes, coded=True)

    def fetched(self, fields: Sequence[Field]) -> "RowGroups":
        if is_local(self.file.fs):
            return self
        names = [name for x in fields if (name := self.names.get(x)) in self.footer.leaves]
        ranges = self.footer.ranges_to_read(self.groups, names)
        return dataclasses.replace(self, opened=open_ranges(self.file, ranges))

    def pickable(self, fields: Sequence[Field]) -> Sequence[Field]:
        has_deleted = self.deleted is not None and len(self.deleted)
        if not self.use_decoder or self.rows is not None or has_deleted:
            return ()
        footer = self.footer
        stored = {self.names[x]: x for x in fields if self.names.get(x) in footer.leaves}
        return [stored[x] for x in decodable(footer, self.groups, list(stored))]

    def read_rows(self, fields: Sequence[Field], dtypes: Sequence[Dtype], rows: Array) -> Batch:
        """Read some rows of ``pickable`` fields, and skip each row group and page that has none."""
        if not len(rows):
            return empty_batch(dtypes)
        sizes = [part.size for part in self.parts()]
        flags, picked = among_kept(sizes, rows)
        return self.keeping(flags)._read(fields, dtypes, coded=True, picked=picked)

    def _read(
        self,
        fields: Sequence[Field],
        dtypes: Sequence[Dtype],
        coded: bool,
        picked: Array | None = None,
    ) -> Batch:
        footer = self.footer
        length = sum(part.size for part in self.parts()) if picked is None else len(picked)
        names = [self.names.get(field) for field in fields]
        present = [name for name in dict.fromkeys(names) if name in footer.leaves]
        # Arrow expands repeated text several times more slowly than ``decode_dictionary``.
        repeated = [name for name in present if footer.is_low_cardinality(self.groups, name)]
        stored = self._stored_columns(footer, present, repeated, picked)
        columns = []
        for name, dtype in zip(names, dtypes, strict=True):
            column = stored[name] if name in stored else self._implicit_column(name, footer, length)
            if name in repeated and coded and arrow_type(dtype) == pa.large_string():
                columns.append(contiguous(column))
                continue
            if name in repeated:
                column = pa.chunked_array(map(decode_dictionary, column.chunks), pa.large_string())
            is_zoned = getattr(arrow_type(dtype), "tz", None) and pa.types.is_timestamp(column.type)
            # INT96 stores no zone, and some writers of tables leave it to the table's schema.
            if is_zoned and (name in footer.int96 or name in footer.declared):
                column = column.cast(pa.timestamp(column.type.unit, "UTC"))
            if name in footer.declared:
                column = with_declared_names(column, footer.declared[name].type)
            columns.append(in_dtype(column, dtype, name, self.file.path))
        if self.deleted is None or not len(self.deleted):
            return Batch(columns, length)
        is_deleted = np.isin(self._positions(footer), self.deleted, assume_unique=True)
        return Batch(columns, length).take(np.flatnonzero(~is_deleted))

    def piece(self, groups: range, rows: range | None = None) -> "RowGroups":
        """Return a run of the file's row groups, or some rows of one."""
        deleted = self.deleted
        if deleted is not None:  # A task is sent only its own.
            starts = _starts(self.footer)
            first, stop = np.searchsorted(deleted, [starts[groups.start], starts[groups.stop]])
            deleted = deleted[first:stop]
        return dataclasses.replace(self, groups=groups, rows=rows, deleted=deleted)

    def parts(self) -> list[Part]:
        if self.rows is not None:
            return [Part(self.file.location, len(self.rows))]
        groups = self.footer.groups
        return [Part(self.file.location, groups[i].num_rows) for i in self.groups]

    def value_ranges(self, field: Field, dtype: Dtype) -> Ranges:
        name, footer = self.names.get(field), self.footer
        if name is None:
            return [None] * len(self.groups)
        if name in self.constants:
            value = plain(self.constants[name])
            return [ValueRange(value, value, value is NULL)] * len(self.groups)
        return [footer.value_range(i, name) for i in self.groups]

    def keeping(self, flags: Array) -> "RowGroups":
        return dataclasses.replace(self, groups=list(compress(self.groups, flags)))

    def rejoined(self, following: Prunable) -> "RowGroups | None":
        if not (self.cut_from and isinstance(following, RowGroups)):
            return None
        if (self.file, self.cut_from) != (following.file, following.cut_from):
            return None
        deleted = [x.deleted for x in (self, following) if x.deleted is not None]
        return dataclasses.replace(
            self,
            groups=[*self.groups, *following.groups],
            deleted=np.concatenate(deleted) if deleted else None,
        )

    def bounds(self, group: int, name: str) -> tuple[Any, Any, bool] | None:
        """Return what ``Footer.bounds`` does, also for a column that a folder gives."""
        if name in self.constants:
            return plain(self.constants[name]), plain(self.constants[name]), False
        return self.footer.bounds(group, name)

    def _stored_columns(
        self, footer: Footer, names: Sequence[Any], repeated: Sequence[Any], picked: Array | None
    ) -> dict[Any, Column]:
        """Read columns in the types of the footer's schema, and ``repeated`` as dictionaries."""
        ordinary = [name for name in names if name not in footer.int96]
        leaves = [footer.leaves[name][0] for name in repeated]
        columns = self._decoded(ordinary, picked, read_dictionary=leaves)
        for name in footer.enums.intersection(columns).difference(repeated):
            columns[name] = columns[name].cast(pa.large_string())
        old_times = [name for name in names if name in footer.int96]
        columns |= int96.exact_columns(self.file, self._decoded, old_times)
        for name, column in columns.items():
            require_sure(self.file.path, footer.noted, name, column, name in footer.int96)
        return columns

    def _decoded(
        self, names: Sequence[str], picked: Array | None = None, **options: Any
    ) -> dict[str, Column]:
        file, footer, groups = self.file, self.footer, self.groups
        if self.rows is not None:
            return read_slice(file, footer, groups[0], self.rows, names, **options)
        options |= {"use_decoder": self.use_decoder, "picked": picked, "opened": self.opened}
        return read_columns(file, footer, groups, names, **options)

    def _implicit_column(self, name: Any, footer: Footer, length: int) -> Column:
        """Make a column that the file doesn't store: a folder's value, the row index, or nulls."""
        if name in self.constants:
            return pa.repeat(self.constants[name], length)
        if not footer.counts_rows(name):
            return pa.nulls(length)
        index = footer.range_index
        return pa.array(index.get("start", 0) + index.get("step", 1) * self._positions(footer))

    def _positions(self, footer: Footer) -> Array:
        """Return the position of each row in the file."""
        starts = _starts(footer)
        if self.rows is None:
            runs = [np.arange(starts[i], starts[i + 1]) for i in self.groups]
        else:
            runs = [starts[self.groups[0]] + np.arange(self.rows.start, self.rows.stop)]
        return np.concatenate([np.arange(0), *runs])


def _starts(footer: Footer) -> list[int]:
    return [0, *accumulate(group.num_rows for group in footer.groups)]
