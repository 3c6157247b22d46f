"""The leaves of a logical plan: files, a frame that Dask computes, and a common table."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from djoin.plan.estimates import (
    Estimate,
    filtered,
)
from djoin.plan.logical.base import (
    ColumnId,
    Columns,
    Exposure,
    KeyTransfer,
    LogicalNode,
    Predicate,
    as_written,
)
from djoin.plan.scalar.expressions import columns_of
from djoin.plan.spec import Field


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(LogicalNode):
    """The base of the leaves, which apply the filters that have been pushed down to them.

    Attributes
    ----------
    fields
        Each column's field in the source.
    partitions
        The numbers of the source's partitions to read.
    stored
        The size before any filter, or None if it is unknown.
    filtered
        Whether the source itself drops rows, in steps that Dask runs.
    reductions
        For each filtered table whose keys reach this one, the share of rows that it lets through.
        A table is known here by its first column.
    """

    inputs: tuple[LogicalNode, ...] = ()
    label: str
    fields: Mapping[ColumnId, Field]
    partitions: Sequence[int]
    stored: Estimate | None
    filtered: bool = False
    predicates: tuple[Predicate, ...] = ()
    transfers: tuple[KeyTransfer, ...] = ()
    reductions: Mapping[ColumnId, float] = field(default_factory=dict)

    @cached_property
    def columns(self) -> Columns:
        return frozenset(self.fields)

    @cached_property
    def npartitions(self) -> int:
        return len(self.partitions)

    @cached_property
    def estimate(self) -> Estimate | None:
        found = self.stored and filtered(self.stored, as_written(self.predicates))
        return found and replace(found, rows=min(found.rows, found.max_rows))

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return ()

    def columns_read(self, wanted: Columns) -> Columns:
        """Return the columns to read in order to give these: also those that its filters test."""
        tested = columns_of(predicate.expression for predicate in self.predicates)
        return wanted.union(tested, (transfer.column for transfer in self.transfers))

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return ()


class ScanSource(Protocol):
    """The files of a scan. ``empty`` has the partitions that pruning has left nothing of."""

    @property
    def empty(self) -> Collection[int]: ...

    def pruned(self, scan: Scan) -> tuple[ScanSource, float]:
        """Return the parts that may pass the scan's predicates, and their share of the rows."""

    def rejoined(self, partitions: Sequence[int]) -> ScanSource:
        """Undo a merge join's cuts among these partitions. Those that it unites become empty."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Table):
    """Files that tasks read straight to Arrow. They skip those outside a ``time_range``."""

    source: ScanSource
    time_range: KeyTransfer | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Opaque(Table):
    """A frame that Dask computes, by its position among the pipeline's inputs."""

    position: int
    owner: str  # Such as "the left side", for messages.
    is_repeatable: bool  # A rerun is sure to give each partition's rows in the same order.
    is_lenient: bool = False  # Its integers may turn out to have nulls, as after Dask's merge.
    fallbacks: Sequence[tuple[str, str]] = ()  # The steps that make it, and why they are Dask's.


@dataclass(frozen=True, eq=False)
class Definition:
    """The plan of rows that several parts of a query read. It follows any that it reads itself."""

    number: int
    plan: LogicalNode


@dataclass(frozen=True, eq=False, kw_only=True)
class CommonTable(Table):
    """One use of a ``definition``, which is computed once. The fields are that plan's columns."""

    definition: Definition
    exposure: Exposure = Exposure.PARTITIONS

    @property
    def is_ordered(self) -> bool:
        return self.definition.plan.is_ordered
