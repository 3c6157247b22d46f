"""Read a table's snapshot. One with buckets gives a partition for each, and knows its layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.sort.ranges import sort_batch
from djoin.plan.estimates import ValueStats
from djoin.plan.layout import Layout
from djoin.plan.partitioners import CustomPartitioner, Partitioner
from djoin.plan.resources import Resources
from djoin.plan.scalar.pruning import Ranges
from djoin.plan.spec import Field
from djoin.storage.arrow_schema import meta_from_schema
from djoin.storage.parquet.row_groups import RowGroups
from djoin.storage.parquet.source import Declared, ParquetSource
from djoin.storage.pruning import NoRows, Part, Prunable, parts_of, pruned, value_ranges
from djoin.storage.source import Source, dtype_of, empty_batch, require_columns, runs_within
from djoin.storage.tables.snapshot import Snapshot


def source_of(snapshot: Snapshot, columns: Sequence[Any] | None = None) -> Source:
    """Return a snapshot's rows as a source, with these columns or else all."""
    if not snapshot.files:
        return _EmptySource(snapshot, columns)
    if snapshot.bucketing:
        return BucketedSource(snapshot, columns)
    return parquet_of(snapshot, columns)


def parquet_of(snapshot: Snapshot, columns: Sequence[Any] | None = None) -> ParquetSource:
    """Return a snapshot's files, of which there must be some, with a fragment for each."""
    files, declared = snapshot.files, None
    if snapshot.schema is not None:
        constants, deleted = [x.constants for x in files], [x.deleted for x in files]
        declared = Declared(snapshot.schema, constants, deleted)
    return ParquetSource([x.file for x in files], columns, declared)


class _EmptySource(Source):
    def __init__(self, snapshot: Snapshot, columns: Sequence[Any] | None) -> None:
        meta, self.num_rows = meta_from_schema(snapshot.schema, ())[0], 0
        require_columns(columns or (), list(meta.columns), snapshot.name)
        super().__init__(meta if columns is None else meta[list(columns)], [NoRows()])

    def nbytes(self, fields: Sequence[Field]) -> int:
        return 0

    def fragment_sizes(self) -> Sequence[float]:
        return [0]

    def cut(self, resources: Resources) -> Source:
        return self


@dataclass(frozen=True)
class _Bucket(Prunable):
    """A fragment that is made of all of one bucket's files, unless the source has been cut.

    Each append adds a file. In a sorted dataset each file is sorted by itself, so a bucket of
    several is sorted again when it is read.
    """

    files: Sequence[Prunable]
    sort_keys: Sequence[tuple[Field, Dtype]]  # Empty if the dataset isn't sorted.

    def read(self, fields: Sequence[Field], dtypes: Sequence[Dtype]) -> Batch:
        if len(self.files) < 2 or not self.sort_keys:
            return Batch.concat(
                [file.read(fields, dtypes) for file in self.files] or [empty_batch(dtypes)]
            )
        keys, key_dtypes = zip(*self.sort_keys, strict=True)
        whole = Batch.concat(
            [file.read([*keys, *fields], [*key_dtypes, *dtypes]) for file in self.files]
        )
        return Batch(sort_batch(whole, list(map(str, keys))).columns[len(keys) :], len(whole))

    def parts(self) -> list[Part]:
        return parts_of(self.files)

    def value_ranges(self, field: Field, dtype: Dtype) -> Ranges:
        return value_ranges(self.files, field, dtype)

    def keeping(self, flags: Array) -> _Bucket:
        return _Bucket(pruned(self.files, flags), self.sort_keys)


class BucketedSource(Source):
    """A table that has buckets. It has one fragment for each bucket, and knows its layout."""

    def __init__(self, snapshot: Snapshot, columns: Sequence[Any] | None) -> None:
        bucketing, self._parquet = snapshot.bucketing, parquet_of(snapshot)
        assert bucketing is not None
        fields = {name: field for field, name in self._parquet.names.items()}
        require_columns(bucketing.keys, list(fields), snapshot.name)
        self._keys, self._sorted = tuple(fields[name] for name in bucketing.keys), bucketing.sorted
        self._has_custom_partitioner = bucketing.partitioner is None
        meta, self.num_rows = self._parquet.meta, self._parquet.num_rows
        sort_keys = [(key, dtype_of(meta, key)) for key in self._keys] if self._sorted else []
        buckets: list[list[RowGroups]] = [[] for _ in range(bucketing.count)]
        for file, fragment in zip(snapshot.files, self._parquet.fragments, strict=True):
            buckets[file.bucket].append(fragment)
        self._files = [file for bucket in buckets for file in bucket]
        self._contents = buckets  # What each fragment reads.
        require_columns(columns or (), list(meta.columns), snapshot.name)
        super().__init__(
            meta if columns is None else meta[list(columns)],
            [_Bucket(bucket, sort_keys) for bucket in buckets],
        )
        if bucketing.partitioner:
            self.layout = Layout(self._keys, bucketing.partitioner, self._sorted)

    def nbytes(self, fields: Sequence[Field]) -> int:
        return self._parquet.nbytes(fields)

    def fragment_sizes(self) -> Sequence[float]:
        return [sum(map(self._parquet.bytes_in, parts)) for parts in self._contents]

    def cut(self, resources: Resources) -> Source:
        pieces = [x for whole in self._files for x in self._parquet.pieces(whole, resources)]
        runs = runs_within(list(map(self._parquet.bytes_in, pieces)), resources.read_bytes)
        contents = [pieces[run.start : run.stop] for run in runs]
        return self._replace(
            [_Bucket(parts, ()) for parts in contents],
            _contents=contents,
            layout=None,
            _has_custom_partitioner=False,
        )

    def value_stats(self, field: Field) -> ValueStats:
        return self._parquet.value_stats(field)

    def for_partitioner(
        self, partitioner: Partitioner, keys: Sequence[Field], in_place: bool
    ) -> Source:
        """Take a custom partitioner for the one that wrote the files, if its keys and count fit.

        That is safe because the join's tasks check the rows against it.
        """
        fits = isinstance(partitioner, CustomPartitioner) and partitioner.n == len(self.fragments)
        if not (self._has_custom_partitioner and fits and tuple(keys) == self._keys):
            return self
        return self._replace(layout=Layout(self._keys, partitioner, self._sorted))
