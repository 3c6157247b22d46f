"""The batch of rows that tasks work on and send to each other, and grouping its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, concat, contiguous, is_arrow, plain_values
from djoin.kernels.columns.gather import RowSelection, gather
from djoin.kernels.columns.scatter import scatter
from djoin.kernels.columns.values import Key
from djoin.kernels.compiled import (
    LOOKAHEAD,
    Array,
    empty,
    kernel,
    prefetch,
    read_only,
    text_buffers,
)

# The assumed size of a value in an object column: a pointer, and a typical small object behind it.
_OBJECT_BYTES = 64
_SAMPLED_ROWS = 500


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows of a table, as unnamed columns of one length with the key columns first.

    The columns have their physical types. Their names and pandas dtypes are kept apart, in a
    schema. ``length`` is stored because a batch may have rows but no columns.
    """

    columns: Sequence[Column]
    length: int

    def __len__(self) -> int:
        return self.length

    @property
    def nbytes(self) -> int:
        return sum(map(column_bytes, self.columns))

    def __sizeof__(self) -> int:
        return self.nbytes

    @staticmethod
    def concat(batches: Sequence[Batch]) -> Batch:
        batches = [batch for batch in batches if len(batch)] or batches[:1]
        columns = zip(*(batch.columns for batch in batches), strict=True)
        return Batch([concat(parts) for parts in columns], sum(map(len, batches)))

    def contiguous(self) -> Batch:
        """Return the same rows with no chunked column."""
        return Batch([contiguous(column) for column in self.columns], self.length)

    def take(self, numbers: Array) -> Batch:
        """Return the rows with these numbers, where -1 gives a row of missing values."""
        rows = RowSelection(numbers)
        return Batch([gather(column, rows) for column in self.columns], len(rows))

    def slice(self, start: int, stop: int) -> Batch:
        if stop - start == self.length:
            return self
        return Batch([column[start:stop] for column in self.columns], stop - start)

    def select(self, positions: Sequence[int]) -> Batch:
        """Return a batch of the columns at these positions."""
        return Batch([self.columns[i] for i in positions], self.length)

    def first_columns(self, width: int) -> Batch:
        """Return a batch of the first ``width`` columns, which are usually the keys."""
        return Batch(self.columns[:width], self.length)

    def key(self, row: int, width: int) -> Key:
        """Return one row's first ``width`` values, as plain Python values."""
        return tuple(plain_values(column[row : row + 1])[0] for column in self.columns[:width])

    def ordered_by(self, partition_ids: Array, count: int) -> tuple[Batch, Array]:
        """Order the rows by their partition ids, with a stable sort.

        Also return the number of rows in each partition, of which there are at least ``count``.
        """
        sizes, partition_ids = np.bincount(partition_ids, minlength=count), read_only(partition_ids)
        if np.count_nonzero(sizes) <= 1:
            return self, sizes

        @cache  # Made at most once, and only if some column can't be scattered.
        def order() -> RowSelection:
            rows = empty(self.length)
            group_rows(partition_ids, len(sizes), rows)
            return RowSelection.present(rows)

        starts, columns = sizes.cumsum() - sizes, []
        for column in map(contiguous, self.columns):
            scattered = scatter(column, partition_ids, starts)
            columns.append(gather(column, order()) if scattered is None else scattered)
        return Batch(columns, self.length), sizes

    def split(self, partition_ids: Array, count: int) -> dict[int, Batch]:
        """Return a slice of the ``ordered_by`` rows for each partition that gets any."""
        rows, sizes = self.ordered_by(partition_ids, count)
        edges = [0, *sizes.cumsum().tolist()]
        return {i: rows.slice(edges[i], edges[i + 1]) for i in np.flatnonzero(sizes).tolist()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, ([_compact(column) for column in self.columns], self.length)


def column_bytes(column: Column) -> int:
    """Estimate a column's size in memory. A categorical counts only its codes."""
    if isinstance(column, pd.Categorical):
        return int(column.codes.nbytes)
    if not is_arrow(column) and column.dtype == object:
        return len(column) * _OBJECT_BYTES
    if isinstance(column, pa.NumericArray) and not column.null_count:
        return len(column) * int(column.type.byte_width)  # ``nbytes`` gives up the GIL.
    return int(column.nbytes)


def gathered_bytes(column: Column, rows: RowSelection | None) -> int:
    """Estimate the size of these rows of a column, before they are gathered."""
    if rows is None or not len(column):
        return column_bytes(column)
    if isinstance(column, pa.LargeStringArray | pa.LargeBinaryArray) and len(rows):
        # The rows that are picked most may be the longest.
        sample = rows.numbers[:: 1 + len(rows) // _SAMPLED_ROWS]
        offsets, picked = text_buffers(column)[0], sample[sample >= 0]
        width = 8 + (offsets[picked + 1] - offsets[picked]).sum() / len(sample)
    else:
        width = column_bytes(column) / len(column)
    return int(width * len(rows))


def _compact(column: Column) -> Column:
    """Take an Arrow slice out of its larger buffers, all of which pickling would otherwise send."""
    if not is_arrow(column):
        return column
    type_, rows = column.type, len(column)
    if isinstance(column, pa.NumericArray) and rows and not column.null_count:
        values = column.buffers()[1].slice(
            column.offset * type_.byte_width, rows * type_.byte_width
        )
        return pa.Array.from_buffers(type_, rows, [None, values], 0)
    if isinstance(column, pa.LargeStringArray | pa.LargeBinaryArray) and not column.null_count:
        offsets, data = text_buffers(column)
        own = offsets - offsets[0], data[offsets[0] : offsets[-1]]
        return pa.Array.from_buffers(type_, rows, [None, *map(pa.py_buffer, own)], 0)
    if column.get_total_buffer_size() > 1.25 * column.nbytes + 64:
        return pa.concat_arrays(getattr(column, "chunks", [column]))
    return column


@kernel
def group_rows(groups: Array, count: int, order: Array) -> Array:
    """Sort row numbers by group into ``order``, with a stable counting sort.

    ``groups`` gives each row a group below ``count``, or a negative one to leave the row out.
    Return ``edges``, such that the rows of group ``g`` are ``order[edges[g] : edges[g + 1]]``.
    """
    edges = np.zeros(count + 1, np.int64)
    for group in groups:
        if group >= 0:
            edges[group + 1] += 1
    edges = np.cumsum(edges)
    cursor = edges.copy()
    last = len(groups) - 1
    for row, group in enumerate(groups):
        prefetch(cursor, groups[min(row + 2 * LOOKAHEAD, last)])
        prefetch(order, cursor[groups[min(row + LOOKAHEAD, last)]])
        if group >= 0:
            order[cursor[group]] = row
            cursor[group] += 1
    return edges
