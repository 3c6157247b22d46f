"""The nodes that put rows in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from djoin.plan.estimates import (
    Estimate,
)
from djoin.plan.logical.base import (
    ColumnId,
    Columns,
    Exposure,
    UnaryNode,
)
from djoin.plan.scalar.expressions import Expression, columns_of


@dataclass(frozen=True)
class SortKey:
    """One key of a sort. Its nulls come last, unless they are to come first."""

    expression: Expression
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, eq=False)
class Sort(UnaryNode):
    """The rows in the order of a stable sort, with all those of one first key in one partition.

    ``count`` is the number of partitions that Dask was promised.
    """

    keys: Sequence[SortKey]
    count: int = 1

    @cached_property
    def npartitions(self) -> int:
        return self.count

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return columns_of(key.expression for key in self.keys)

    def commutes_with_filter(self, columns: Columns) -> bool:
        return True

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return [min(exposure, Exposure.ORDER)]


@dataclass(frozen=True, eq=False)
class TopN(UnaryNode):
    """The first or last ``count`` rows of a stable sort by any ``keys``, in one partition."""

    keys: Sequence[SortKey]
    count: int
    from_end: bool = False

    @cached_property
    def npartitions(self) -> int:
        return 1

    @cached_property
    def estimate(self) -> Estimate | None:
        if (found := self.input.estimate) is None:
            return None
        most = min(self.count, found.max_rows)
        return replace(found, rows=min(most, found.rows), unfiltered_rows=most, max_rows=most)

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return columns_of(key.expression for key in self.keys)

    def commutes_with_filter(self, columns: Columns) -> bool:
        return False

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return [Exposure.ORDER]  # Rows that tie keep their order.
