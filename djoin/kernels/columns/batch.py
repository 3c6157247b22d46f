"""Rows as they move between tasks: unnamed columns, with the key columns first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.kernels.columns.arrays import Column, concat, contiguous, is_arrow, plain_values
from djoin.kernels.columns.gather import Rows, gather
from djoin.kernels.columns.scatter import scatter
from djoin.kernels.columns.values import Key
from djoin.kernels.compiled import LOOKAHEAD, Array, empty, frozen, kernel, prefetch

# A Python object's pointer and a typical small object behind it.
_OBJECT_BYTES = 64


@dataclass(frozen=True, eq=False)
class Batch:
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
        return Batch([contiguous(column) for column in self.columns], self.length)

    def take(self, numbers: Array) -> Batch:
        rows = Rows(numbers)
        return Batch([gather(column, rows) for column in self.columns], len(rows))

    def slice(self, start: int, stop: int) -> Batch:
        return Batch([column[start:stop] for column in self.columns], stop - start)

    def leading(self, width: int) -> Batch:
        return Batch(self.columns[:width], self.length)

    def key(self, row: int, width: int) -> Key:
        """One row's first ``width`` values."""
        return tuple(plain_values(column[row : row + 1])[0] for column in self.columns[:width])

    def split(self, destinations: Array, count: int) -> dict[int, Batch]:
        """The rows of each destination that has any, in their present order."""
        sizes, destinations = np.bincount(destinations, minlength=count), frozen(destinations)
        used = np.flatnonzero(sizes).tolist()
        if len(used) <= 1:
            return dict.fromkeys(used, self)

        @cache
        def picks() -> list[Rows]:
            order = empty(self.length)
            edges = group_rows(destinations, count, order)
            return [Rows(order[edges[i] : edges[i + 1]]) for i in used]

        columns = [
            scatter(column, destinations, sizes) or [gather(column, rows) for rows in picks()]
            for column in map(contiguous, self.columns)
        ]
        return {i: Batch([c[n] for c in columns], int(sizes[i])) for n, i in enumerate(used)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, ([_compact(column) for column in self.columns], self.length)


def column_bytes(column: Column) -> int:
    if isinstance(column, pd.Categorical):
        return int(column.codes.nbytes)
    if not is_arrow(column) and column.dtype == object:
        return len(column) * _OBJECT_BYTES
    return int(column.nbytes)


def _compact(column: Column) -> Column:
    """Pickling an Arrow slice would send the whole buffer behind it."""
    if is_arrow(column) and column.get_total_buffer_size() > 1.25 * column.nbytes + 64:
        return pa.concat_arrays(getattr(column, "chunks", [column]))
    return column


@kernel
def group_rows(groups: Array, count: int, order: Array) -> Array:
    """Counting sort: fill ``order`` with row numbers by group, and return each group's edges.

    Rows of a negative group are left out.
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
