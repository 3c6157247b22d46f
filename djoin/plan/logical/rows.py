"""The nodes that filter rows, add a column to them, or put them in other partitions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from djoin.plan.estimates import (
    ColumnStats,
    Estimate,
    filtered,
    unioned,
)
from djoin.plan.logical.base import (
    ColumnId,
    Columns,
    Exposure,
    LogicalNode,
    Predicate,
    UnaryNode,
    as_written,
)
from djoin.plan.partitioners import HashPartitioner, Partitioner, RangesBySource
from djoin.plan.resources import Resources
from djoin.plan.scalar.expressions import Expression, can_fail, columns_of
from djoin.plan.strategies import (
    Transport,
)


@dataclass(frozen=True, eq=False)
class Filter(UnaryNode):
    """The rows that pass all of the predicates."""

    predicates: tuple[Predicate, ...]

    @cached_property
    def estimate(self) -> Estimate | None:
        return self.input.estimate and filtered(self.input.estimate, as_written(self.predicates))

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return columns_of(predicate.expression for predicate in self.predicates)

    def commutes_with_filter(self, columns: Columns) -> bool:
        return True

    @property
    def is_ordered(self) -> bool:
        return self.input.is_ordered

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return [exposure]


@dataclass(frozen=True, eq=False)
class Project(UnaryNode):
    """The rows with one more column, which an expression gives.

    If that can fail, it is evaluated here for every row, and no filter passes below it.
    """

    column: ColumnId
    expression: Expression

    @cached_property
    def columns(self) -> Columns:
        return self.input.columns | {self.column}

    @cached_property
    def estimate(self) -> Estimate | None:
        return self.input.estimate and self.input.estimate.with_column(self.column, self.expression)

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return self.expression.columns if self.column in wanted else ()

    def commutes_with_filter(self, columns: Columns) -> bool:
        return self.column not in columns and not can_fail(self.expression)

    @property
    def is_ordered(self) -> bool:
        return self.input.is_ordered

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return [exposure]


@dataclass(frozen=True, eq=False)
class RowNumbers(UnaryNode):
    """The rows with their position in their partition, which is the index of a join's result.

    ``across_partitions``, the numbers only rise in the order of all the rows, and have gaps.
    """

    column: ColumnId
    across_partitions: bool = False

    @cached_property
    def columns(self) -> Columns:
        return self.input.columns | {self.column}

    @cached_property
    def estimate(self) -> Estimate | None:
        found = self.input.estimate
        return found and replace(
            found, columns={**found.columns, self.column: ColumnStats(8, found.max_rows)}
        )

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return ()

    def commutes_with_filter(self, columns: Columns) -> bool:
        return False

    @property
    def is_ordered(self) -> bool:
        return self.input.is_ordered

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return [max(exposure, Exposure.ORDER) if self.across_partitions else Exposure.PARTITIONS]


@dataclass(frozen=True, eq=False)
class Coalesce(UnaryNode):
    """The rows in ``count`` partitions. Neighbours are concatenated, or empty ones are added."""

    count: int

    @cached_property
    def npartitions(self) -> int:
        return self.count

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return ()

    def commutes_with_filter(self, columns: Columns) -> bool:
        return True

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return [min(exposure, Exposure.ORDER)]


@dataclass(frozen=True)
class Repartitioning:
    """The layout to give some rows, and how they get there."""

    partitioner: Partitioner | RangesBySource
    descending: Sequence[bool] | None  # For each key. None leaves each partition unsorted.
    transport: Transport | None  # None if each hash bucket is only split into finer ones.
    resources: Resources


@dataclass(frozen=True, eq=False)
class Repartition(UnaryNode):
    """The rows laid out by ``keys``, and perhaps sorted. Those of one key keep their order."""

    keys: tuple[ColumnId, ...]
    target: Repartitioning

    @cached_property
    def npartitions(self) -> int:
        return self.target.partitioner.n

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return self.keys

    def commutes_with_filter(self, columns: Columns) -> bool:
        return True

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        is_shuffle = self.target.transport and isinstance(self.target.partitioner, HashPartitioner)
        return [Exposure.ORDER if is_shuffle else Exposure.PARTITIONS]


@dataclass(frozen=True, eq=False)
class Union(LogicalNode):
    """The partitions of each input in turn. ``sources`` has each column's source in each input."""

    sources: Mapping[ColumnId, Sequence[ColumnId]]

    @cached_property
    def columns(self) -> Columns:
        return frozenset(self.sources)

    @cached_property
    def npartitions(self) -> int:
        return sum(node.npartitions for node in self.inputs)

    def columns_in(self, position: int) -> dict[ColumnId, ColumnId]:
        """Map each of its columns to the one that gives it in an input."""
        return {column: sources[position] for column, sources in self.sources.items()}

    @cached_property
    def estimate(self) -> Estimate | None:
        return unioned(
            [
                node.estimate and node.estimate.renamed(self.columns_in(i))  # type: ignore[arg-type]
                for i, node in enumerate(self.inputs)
            ]
        )

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return [source for column in wanted for source in self.sources[column]]

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return [exposure] * len(self.inputs)
