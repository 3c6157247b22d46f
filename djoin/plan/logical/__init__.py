"""The logical plan: a tree that says which rows a pipeline gives, and not how.

There are five families of nodes: a ``Table`` has no input, a ``UnaryNode`` one, a ``Join`` two and
a ``Union`` any number, and a ``Sink`` ends the tree. A rule knows a node only by its family and by
what that makes it declare. Nothing is declared by default, so a new kind of node can't be rewritten
wrongly unasked.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, Protocol

import pandas as pd

from djoin.kernels.columns.arrays import Dtype, nullable
from djoin.kernels.keys.domains import Domain
from djoin.plan.estimates import (
    ColumnStats,
    Estimate,
    filtered,
    grouped,
    joined,
    made_stats,
    output_sides,
    unioned,
)
from djoin.plan.partitioners import HashPartitioner, Partitioner, RangesBySource
from djoin.plan.resources import Resources
from djoin.plan.scalar.expressions import ColumnRef, Expression, can_fail, columns_of
from djoin.plan.spec import LEFT, RIGHT, SIDES, ByValues, Field, JoinSpec, Side
from djoin.plan.strategies import (
    Broadcast,
    JoinChoice,
    Shuffle,
    Transport,
    output_count,
    probe_side,
    relies_on_partitions,
    spreads,
)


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
    """

    column: ColumnId
    source: ColumnId
    domain: Domain
    keeps_nulls: bool = False
    is_guard: bool = False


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
        found = self.stored and filtered(self.stored, _written(self.predicates))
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
    """Files that tasks read straight to Arrow."""

    source: ScanSource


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


@dataclass(frozen=True, eq=False)
class Filter(UnaryNode):
    """The rows that pass all of the predicates."""

    predicates: tuple[Predicate, ...]

    @cached_property
    def estimate(self) -> Estimate | None:
        return self.input.estimate and filtered(self.input.estimate, _written(self.predicates))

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


# ``first`` and ``last`` skip nulls, as pandas' do. ``first row`` and ``last row`` don't.
# ``sum of sums`` doesn't skip NaN, which is the sum of both infinities.
AggregateFunction = Literal[
    "size", "count", "sum", "mean", "var", "std", "min", "max", "any", "all",
    "first", "last", "first row", "last row", "sum of sums",
]  # fmt: skip


@dataclass(frozen=True)
class Measure:
    """One total of an aggregate. ``size`` has no input, and only ``var`` and ``std`` a ``ddof``."""

    function: AggregateFunction
    input: Expression | None
    ddof: int = 1

    @property
    def needs_order(self) -> bool:
        return self.function.startswith(("first", "last"))


@dataclass(frozen=True, eq=False)
class Aggregate(UnaryNode):
    """One row for each group of equal ``keys``, in no order. With no key, it is always one row.

    A null in one of the keys ``dropna`` makes no group. With no measures, this is a distinct.
    ``count`` is the number of partitions that Dask was promised. If it ``is_shown_sorted``, a
    result that shows its very rows has them in the order of the keys, whatever the plan.
    """

    keys: tuple[ColumnId, ...]
    measures: Mapping[ColumnId, Measure]
    dropna: Columns = frozenset()
    count: int = 1
    is_shown_sorted: bool = False

    @cached_property
    def columns(self) -> Columns:
        return frozenset([*self.keys, *self.measures])

    @cached_property
    def npartitions(self) -> int:
        return self.count

    @cached_property
    def estimate(self) -> Estimate | None:
        if (below := self.input.estimate) is None:
            return None
        found = grouped(below, self.keys)
        columns = dict(found.columns)
        for column, measure in self.measures.items():
            picked = measure.input is not None and measure.needs_order
            width = below.row_bytes(measure.input.columns) if measure.input and picked else 8
            columns[column] = ColumnStats(width or 8, found.max_rows)
        return replace(found, columns=columns)

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        totalled = (x.input for c, x in self.measures.items() if c in wanted and x.input)
        return [*self.keys, *columns_of(totalled)]

    def commutes_with_filter(self, columns: Columns) -> bool:
        # A filter can tell 0.0 from -0.0, which are one group.
        has_floats = any(pd.api.types.is_float_dtype(column.dtype) for column in columns)
        return bool(self.keys) and columns <= set(self.keys) and not has_floats

    @property
    def is_ordered(self) -> bool:
        return False

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        needs_order = any(measure.needs_order for measure in self.measures.values())
        return [Exposure.ORDER if needs_order else Exposure.NONE]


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(LogicalNode):
    """A join of two nodes. ``spec.match`` is the rule by which their rows match.

    Attributes
    ----------
    promise
        The strategy that the call chose, from which Dask knows the result's partitions.
    call
        What its tasks need of that call. The planner doesn't look at it.
    made
        The columns that the join makes rather than passes on, each with the columns that it comes
        from: an outer join's shared key, the indicator, and any whose type it changes.
    tested
        The columns that its condition reads, or that a diff compares, each after its side.
    condition
        The conjuncts of its condition that are still to be tested, by number, if they are known.
    is_exposed
        Whether the result can show which partition a row of this join is in, or where in it.
    is_reordered, moved
        Whether the planner chose its place, and whether that gave it other inputs than it had.
    """

    keys: tuple[tuple[ColumnId, ...], tuple[ColumnId, ...]]
    domains: Sequence[Domain]
    spec: JoinSpec
    promise: JoinChoice
    call: Any = None
    made: Mapping[ColumnId, Mapping[Side, ColumnId]] = field(default_factory=dict)
    all_null: Collection[ColumnId] = ()  # Those of the made columns that have no value.
    tested: Sequence[tuple[Side, ColumnId]] = ()
    condition: Mapping[int, Expression] = field(default_factory=dict)
    is_exposed: bool = True
    is_reordered: bool = False
    moved: bool = False

    @cached_property
    def columns(self) -> Columns:
        passed = (self.inputs[side].columns for side in output_sides(self.spec))
        return frozenset(self.made).union(*passed)

    @cached_property
    def npartitions(self) -> int:
        return output_count(self.spec, self.promise.strategy, [x.npartitions for x in self.inputs])

    @cached_property
    def estimate(self) -> Estimate | None:
        found = joined(self.spec, [node.estimate for node in self.inputs], self.keys)
        if found is None:
            return None
        made: dict[Any, ColumnStats] = {
            column: made_stats([found.columns[source] for source in sources.values()])
            for column, sources in self.made.items()
        }
        return replace(found, columns={**found.columns, **made}) if made else found

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        sources = [c for made in wanted & self.made.keys() for c in self.made[made].values()]
        return [*self.keys[LEFT], *self.keys[RIGHT], *self.tested_columns, *sources]

    @property
    def tested_columns(self) -> Columns:
        """Those of the ``tested`` columns that it still reads."""
        known = self.condition.values()
        return columns_of(known) if known else frozenset(column for _, column in self.tested)

    @property
    def may_change_strategy(self) -> bool:
        """Whether the user left the strategy open, and the call found no layout to make use of."""
        strategy = self.promise.strategy
        is_open = isinstance(self.spec.match, ByValues) and not self.spec.is_pinned
        return is_open and (
            isinstance(strategy, Broadcast) or (isinstance(strategy, Shuffle) and strategy.spreads)
        )

    @property
    def keeps_promise(self) -> bool:
        """Whether it must run by the strategy that its call chose."""
        return self.is_exposed or not (self.is_reordered or self.may_change_strategy)

    @property
    def is_ordered(self) -> bool:
        if self.is_reordered:
            return False
        side = probe_side(self.promise.strategy)
        return not spreads(self.promise.strategy) if side is None else self.inputs[side].is_ordered

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        strategy = self.promise.strategy
        if not replace(self, is_exposed=bool(exposure)).keeps_promise:
            return [Exposure.NONE] * 2
        if not isinstance(self.spec.match, ByValues):  # Equal times go by the rows' order.
            return [Exposure.PARTITIONS] * 2
        passed = [exposure if side == probe_side(strategy) else Exposure.NONE for side in SIDES]
        return [
            Exposure.PARTITIONS if relies_on_partitions(strategy, side) else passed[side]
            for side in SIDES
        ]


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


def walk(node: LogicalNode) -> Iterator[LogicalNode]:
    """Give every node of the tree, each before its inputs, and left before right."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack.extend(reversed(node.inputs))


def tables_of(node: LogicalNode) -> list[Table]:
    return [found for found in walk(node) if isinstance(found, Table)]


def joins_of(node: LogicalNode) -> list[Join]:
    return [found for found in walk(node) if isinstance(found, Join)]


def with_tables(node: LogicalNode, change: Callable[[Table], Table]) -> LogicalNode:
    """Return the tree with a function applied to each of its tables."""
    if isinstance(node, Table):
        return change(node)
    return node.with_inputs(with_tables(below, change) for below in node.inputs)


def usual_order(node: LogicalNode) -> list[SortKey]:
    """Return the keys by which a node's rows are sorted if the result shows them, or none."""
    while isinstance(node, Filter | Project):
        node = node.input
    keys = node.keys if isinstance(node, Aggregate) and node.is_shown_sorted else ()
    return [SortKey(ColumnRef(key, nullable(key.dtype))) for key in keys]


def is_filtered(node: LogicalNode) -> bool:
    """Whether any step at or below the node may drop rows that its estimate counts."""
    if isinstance(node, Table):
        return node.filtered or bool(node.predicates or node.transfers)
    return isinstance(node, Join | Filter) or any(map(is_filtered, node.inputs))


def wanted_columns(tree: LogicalNode, wanted: Columns = frozenset()) -> dict[LogicalNode, Columns]:
    """Return the columns that each node must give, which is projection push-down."""
    found = {tree: wanted}
    for node in walk(tree):
        needed = found[node].union(node.reads(found[node]))
        found |= {below: needed & below.columns for below in node.inputs}
    return found


def sizing_columns(plan: LogicalNode) -> Columns:
    """Return the columns that count towards the sizes in a whole plan."""
    wanted = wanted_columns(plan, plan.sized_by if isinstance(plan, Sink) else plan.columns)
    return frozenset().union(*wanted.values())


def _written(predicates: Sequence[Predicate]) -> list[Expression]:
    return [p.expression for p in predicates if not (p.implied or p.is_prefiltered)]
