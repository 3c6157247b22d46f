"""What every node of a logical plan declares, and the columns and filters that nodes hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.keys.domains import Domain
from djoin.plan.estimates import (
    Estimate,
)
from djoin.plan.scalar.expressions import Expression, columns_of


@dataclass(frozen=True, order=True)
class ColumnId:
    """A column of a plan. It keeps its identity through joins, whatever they rename it to."""

    number: int
    name: Any = field(compare=False)
    dtype: Dtype = field(compare=False)  # Where the column starts. An outer join may add nulls.
    stage: int = 0  # Tells the partial totals of a column from that column.

    def __repr__(self) -> str:
        return repr(self.name)

    def __str__(self) -> str:
        return str(self.name)


Columns = frozenset[ColumnId]


@dataclass(frozen=True)
class Predicate:
    """One conjunct of a filter.

    An ``implied`` one is a copy of one that was written for the other side of a join. One that
    ``is_prefiltered`` has what follows from it applied further down. Estimates leave out both, or
    they would count one filter twice.
    """

    expression: Expression
    implied: bool = False
    is_prefiltered: bool = False

    def __str__(self) -> str:
        return f"{self.expression}{' (from the join)' if self.implied else ''}"


@dataclass(frozen=True)
class KeyTransfer:
    """A filter that keeps the rows whose ``column`` has a value that a smaller table has.

    That table is the one with the column ``source``, after its own filters. Where null keys match,
    the filter ``keeps_nulls`` too. One that ``is_guard`` is applied however few rows it drops,
    since a join that was moved might multiply those.

    With a ``widening``, only the source's range counts, with those offsets added to its two ends.
    """

    column: ColumnId
    source: ColumnId
    domain: Domain
    keeps_nulls: bool = False
    is_guard: bool = False
    widening: tuple[Any, Any] | None = None

    @property
    def summarised(self) -> tuple[Any, ...]:
        """What the filters have in common that can share one summary of keys."""
        return self.source, self.domain, self.widening


class Exposure(IntEnum):
    """What a query's result can show of a node's rows, besides their values."""

    NONE = 0
    ORDER = 1  # Which of two rows comes first, over all partitions.
    PARTITIONS = 2  # That, and which partition each is in.


@dataclass(frozen=True, eq=False)
class LogicalNode(ABC):
    """The base of the nodes."""

    inputs: tuple[LogicalNode, ...]

    @property
    @abstractmethod
    def columns(self) -> Columns:
        """The columns that it can give."""

    @property
    @abstractmethod
    def npartitions(self) -> int:
        """The number of its partitions, if it runs as its call promised."""

    @property
    @abstractmethod
    def estimate(self) -> Estimate | None:
        """Its size, or None if nothing bounds that."""

    @abstractmethod
    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        """Return the columns that it reads besides the ``wanted`` ones, in order to give those."""

    @property
    def is_ordered(self) -> bool:
        """Whether anything is promised about the order of its rows, or where each lies."""
        return True

    @abstractmethod
    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        """Return what the result can show of each input, given what it can show of this node."""

    def with_inputs(self, inputs: Iterable[LogicalNode]) -> LogicalNode:
        new = tuple(inputs)
        return self if new == self.inputs else replace(self, inputs=new)


@dataclass(frozen=True, eq=False)
class UnaryNode(LogicalNode):
    """The base of the nodes with one input. Most have that input's columns, partitions and size."""

    @property
    def input(self) -> LogicalNode:
        return self.inputs[0]

    @cached_property
    def columns(self) -> Columns:
        return self.input.columns

    @cached_property
    def npartitions(self) -> int:
        return self.input.npartitions

    @cached_property
    def estimate(self) -> Estimate | None:
        return self.input.estimate

    @abstractmethod
    def commutes_with_filter(self, columns: Columns) -> bool:
        """Whether a filter on these of its columns gives the same rows below it as above."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Sink(LogicalNode):
    """The root of a plan, which hands some expressions of each input to a ``consumer``.

    That makes a frame's partitions, or writes them, and the planner doesn't look at it. The
    ``exposure`` says what it can show of them. They are planned for the size of the columns
    ``sized_by``, so that they don't depend on which are read.
    """

    outputs: Sequence[Sequence[Expression]]
    exposure: Exposure
    sized_by: Columns = frozenset()
    consumer: Any = None

    @cached_property
    def columns(self) -> Columns:
        return frozenset()

    @cached_property
    def npartitions(self) -> int:
        return self.inputs[0].npartitions

    @cached_property
    def estimate(self) -> Estimate | None:
        return None

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        return columns_of(x for own in self.outputs for x in own)

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        return [self.exposure] * len(self.inputs)


def unknown_node(node: object) -> NotImplementedError:
    """Return the error for a node that a rule doesn't know, and so must not pass through."""
    return NotImplementedError(f"This part of the planner doesn't know a {type(node).__name__}.")


def as_written(predicates: Sequence[Predicate]) -> list[Expression]:
    """Return those of some predicates that say more than the others do."""
    return [p.expression for p in predicates if not (p.implied or p.is_prefiltered)]
