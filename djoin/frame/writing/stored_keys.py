"""The keys of new rows as their table will store them, which is how they are placed and matched.

Most keys need no cast for that, since djoin hashes and compares them by value. A float and its
decimal don't, nor do a date and its midnight.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from djoin.frame.schema.batch import PandasConverter
from djoin.frame.schema.keys import label_of
from djoin.kernels.columns.arrays import Column, Dtype, conform, is_arrow
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.keys.domains import key_type
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Field
from djoin.storage.arrow_tables import cast_column, table_of
from djoin.storage.source import dtypes_of, empty_batch
from djoin.storage.tables.evolution import TableSchema, value_type

_UNLIKE = (pa.types.is_floating, pa.types.is_decimal), (pa.types.is_date, pa.types.is_timestamp)


def _needs_cast(new: pa.DataType | None, stored: pa.DataType) -> bool:
    """Return whether keys of a type need the stored one. None stands for objects, which may."""
    return any(
        theirs(stored) and (new is None or ours(value_type(new)))
        for pair in _UNLIKE
        for ours, theirs in (pair, pair[::-1])
    )


@dataclass(frozen=True)
class KeyCast:
    """The cast of some of a frame's keys. Each has its stored field, and its dtype afterwards."""

    table: str
    targets: Mapping[Field, tuple[pa.Field, Dtype]]

    @staticmethod
    def of(schema: TableSchema, meta: pd.DataFrame, keys: Sequence[Field]) -> KeyCast:
        dtypes, targets = dtypes_of(meta), {}
        for key in keys:
            if (name := str(label_of(meta, key))) in schema.arrow.names:
                new, stored = key_type(dtypes[key]), value_type(schema.arrow.field(name).type)
                if _needs_cast(new, stored):
                    # Objects stay objects, since those that need no cast may widen the column.
                    dtype = dtypes[key] if new is None else pd.ArrowDtype(stored)
                    targets[key] = pa.field(name, stored), dtype
        return KeyCast(schema.table, targets)

    def meta(self, meta: pd.DataFrame) -> pd.DataFrame:
        """Return a frame with no rows in the dtypes that the cast gives."""
        if not self.targets:
            return meta
        cast = {key: dtype for key, (_, dtype) in self.targets.items()}
        dtypes, width = list((dtypes_of(meta) | cast).values()), len(meta.columns)
        converter = PandasConverter.of(meta)
        converter = replace(converter, dtypes=dtypes[:width], level_dtypes=dtypes[width:])
        columns = empty_batch(dtypes).columns
        return converter.frame(columns[:width], columns[width:], 0)

    def batch(self, batch: Batch, fields: Sequence[Field]) -> Batch:
        """Cast the keys in a batch of these fields. Raise if one doesn't fit."""
        columns = zip(batch.columns, fields, strict=True)
        return Batch(
            [self._column(x, *self.targets[f]) if f in self.targets else x for x, f in columns],
            len(batch),
        )

    def _column(self, column: Column, stored: pa.Field, dtype: Dtype) -> Column:
        values = column
        if not is_arrow(column):
            values = table_of(pd.Series(column, dtype=column.dtype).to_frame(stored.name))[0]
        if key_type(dtype) is None and not _needs_cast(values.type, stored.type):
            return column
        return conform(cast_column(values, stored, self.table), dtype)


@dataclass(frozen=True)
class CastingPartitioner(Partitioner):
    """A partitioner that puts each row where a table's own puts the row's stored key."""

    stored: Partitioner
    cast: KeyCast
    keys: Sequence[Field]

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", self.stored.n)

    def _partition_ids(self, keys: Batch) -> Array:
        return self.stored._partition_ids(self.cast.batch(keys, self.keys))
