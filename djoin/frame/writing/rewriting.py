"""Rewriting: a task reads some of a table's files, and writes what stays of them, with new rows.

It holds one *piece* of a file at a time. In a sorted dataset it sorts the rows again, on disk if
they are many.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.frame.exec.sorting import Sorter
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.arrays import conform
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.plan.resources import Resources
from djoin.plan.spec import Field
from djoin.runtime.memory import budget
from djoin.shuffle.exchange.spill import buffered
from djoin.storage.arrow_schema import meta_from_schema
from djoin.storage.arrow_tables import cast_table, regrouped
from djoin.storage.parquet.row_groups import RowGroups
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.snapshot import FileId, Snapshot
from djoin.storage.tables.source import parquet_of
from djoin.storage.tables.transaction import Change, Stager


class Piece(NamedTuple):
    """Some rows of a stored file, few enough for a task to hold. ``number`` is over all files."""

    number: int
    file: FileId
    bucket: int
    rows: RowGroups
    nbytes: float


@dataclass(frozen=True)
class StoredRows:
    """A snapshot's rows: the pieces of each file, and the field that reads each column by name."""

    files: Sequence[Sequence[Piece]]
    fields: Mapping[str, Field]
    meta: pd.DataFrame

    @staticmethod
    def of(snapshot: Snapshot, resources: Resources) -> StoredRows:
        files: list[list[Piece]] = []
        if not snapshot.files:
            meta, names = meta_from_schema(snapshot.schema, ())
        else:
            source, number = parquet_of(snapshot), 0
            meta, names = source.meta, source.names
            for file, whole in zip(snapshot.files, source.fragments, strict=True):
                pieces = enumerate(source.pieces(whole, resources), number)
                files.append(
                    [Piece(i, file.id, file.bucket, x, source.bytes_in(x)) for i, x in pieces]
                )
                number += len(files[-1])
        return StoredRows(files, {name: field for field, name in names.items()}, meta)

    def by_bucket(self, count: int) -> list[list[Piece]]:
        """Return the pieces of each of so many buckets."""
        buckets: list[list[Piece]] = [[] for _ in range(count)]
        for pieces in self.files:
            buckets[pieces[0].bucket] += pieces
        return buckets


class Dropped:
    """The stored rows to drop, as a mask for each piece, which ends at its last dropped row."""

    def __init__(self) -> None:
        self.masks: dict[int, Array] = {}

    def add(self, places: Batch) -> None:
        """Add rows that are given as a column of pieces' numbers, and one of positions."""
        numbers = places.columns[0].to_numpy()
        for number, part in places.split(numbers, int(numbers.max(initial=0)) + 1).items():
            rows, mask = part.columns[1].to_numpy(), self.masks.get(number, np.zeros(0, bool))
            self.masks[number] = np.pad(mask, (0, max(0, rows.max() + 1 - len(mask))))
            self.masks[number][rows] = True


class Rewritten(NamedTuple):
    """What one task did: the files that it staged, and those that they replace."""

    staged: Sequence[Any] = ()
    replaced: frozenset[FileId] = frozenset()


def change_of(results: Iterable[Rewritten], compared: frozenset[int] | None) -> Change:
    """Return what some tasks did as one change."""
    results = list(results)
    staged = [file for result in results for file in result.staged]
    return Change(staged, frozenset().union(*(x.replaced for x in results)), compared)


@dataclass(frozen=True)
class Rewriter:
    """The task that replaces files. ``stored`` is the schema that they are read in.

    ``sort_keys`` names the columns that each file is sorted by, if any.
    """

    stager: Stager
    stored: TableSchema
    fields: Mapping[str, Field]
    sort_keys: Sequence[str]
    resources: Resources

    def write_again(
        self,
        number: int,
        pieces: Sequence[Piece],
        dropped: Mapping[int, Array] | None = None,
        added: Iterable[pa.Table] = (),
    ) -> Rewritten:
        """Stage the pieces without their ``dropped`` rows, by piece, and with the added ones."""
        resources = budget(self.resources)
        schema, added = (self.stager.schema or self.stored).fitted(added, resources.target_bytes)
        kept = (self._kept(x, (dropped or {}).get(x.number), schema.arrow) for x in pieces)
        tables: Iterable[pa.Table] = chain(kept, added)
        if self.sort_keys:
            tables = self._sorted(tables, schema.arrow, resources)
        staged = self.stager.stage(number, regrouped(tables, resources.target_bytes // 2))
        return Rewritten(staged, frozenset(piece.file for piece in pieces))

    def _kept(self, piece: Piece, dropped: Array | None, schema: pa.Schema) -> pa.Table:
        stored = self.stored.arrow
        fields = [self.fields[name] for name in stored.names]
        batch = piece.rows.read(fields, list(map(pd.ArrowDtype, stored.types)))
        if dropped is not None:
            batch = batch.take(np.flatnonzero(~np.pad(dropped, (0, len(batch) - len(dropped)))))
        return cast_table(pa.table(batch.columns, stored.names), schema, self.stored.table)

    def _sorted(
        self, tables: Iterable[pa.Table], schema: pa.Schema, resources: Resources
    ) -> Iterator[pa.Table]:
        names = list(dict.fromkeys([*self.sort_keys, *schema.names]))
        dtypes = [pd.ArrowDtype(schema.field(name).type) for name in names]
        batches = (
            Batch(list(map(conform, table.select(names).columns, dtypes)), len(table))
            for table in filter(len, tables)
        )
        width = len(self.sort_keys)
        sorter = Sorter(BatchSchema("the table", names, dtypes, width), [False] * width)
        for batch in sorter.in_parts(buffered(batches, resources.spill_above), resources):
            yield cast_table(pa.table(batch.columns, names), schema, self.stored.table)
