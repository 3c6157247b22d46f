"""The nodes of a pipeline's tree. The same classes stand for it as written and as planned."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.keys.domains import Domain
from djoin.plan.estimates import ColumnStats, Estimate, filtered, joined, made_stats, output_sides
from djoin.plan.explain import Plan
from djoin.plan.expressions import Expression, columns_of
from djoin.plan.resources import Resources
from djoin.plan.spec import LEFT, RIGHT, Field, JoinKind, JoinSpec, Side
from djoin.plan.strategies import Broadcast, JoinStrategy, Shuffle, Transport, output_count


@dataclass(frozen=True, order=True)
class ColumnId:
    """A column of a pipeline. It keeps its identity through joins, whatever they rename it to."""

    number: int
    name: Any = field(compare=False)
    dtype: Dtype = field(compare=False)  # Where the column starts. An outer join may add nulls.

    def __repr__(self) -> str:
        return repr(self.name)

    def __str__(self) -> str:
        return str(self.name)


@dataclass(frozen=True)
class Predicate:
    """One part of a filter. An ``implied`` one wasn't written, but follows from one that was."""

    expression: Expression
    implied: bool = False


@dataclass(frozen=True)
class KeyTransfer:
    """A filter that keeps the rows whose ``column`` has a value that a smaller table has.

    That table is the one with the column ``source``, after its own filters.
    """

    column: ColumnId
    source: ColumnId
    domain: Domain


@dataclass(frozen=True, eq=False)
class Table:
    """An input of the pipeline: files, or any frame that Dask computes.

    Attributes
    ----------
    source
        What to read the rows from. The planner doesn't look at it.
    fields
        Each column's field in the source.
    partitions
        The numbers of the source's partitions to read.
    stored
        The size before any filter, or None if it is unknown.
    filtered
        Whether the source itself drops rows, in steps that Dask runs.
    pruned
        The partitions that the filters leave nothing of. They may be left out.
    skipped_files
        The files that the filters leave nothing of.
    reductions
        For each filtered table whose keys reach this one, the share of rows that it lets through.
        A table is known here by its first column.
    """

    source: Any
    label: str
    fields: Mapping[ColumnId, Field]
    partitions: Sequence[int]
    stored: Estimate | None
    filtered: bool = False
    predicates: tuple[Predicate, ...] = ()
    pruned: frozenset[int] = frozenset()
    skipped_files: frozenset[str] = frozenset()
    transfers: tuple[KeyTransfer, ...] = ()
    reductions: Mapping[ColumnId, float] = field(default_factory=dict)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @cached_property
    def columns(self) -> frozenset[ColumnId]:
        return frozenset(self.fields)

    @property
    def npartitions(self) -> int:
        return len(self.partitions)

    def columns_read(self, wanted: Iterable[ColumnId]) -> list[ColumnId]:
        """Return the columns to read in order to give these: also those that its filters test."""
        tested = columns_of(predicate.expression for predicate in self.predicates)
        return sorted({*wanted, *tested, *(transfer.column for transfer in self.transfers)})

    @cached_property
    def estimate(self) -> Estimate | None:
        """The size after the table's own filters."""
        if self.stored is None:
            return None
        found = filtered(self.stored, _written(self.predicates))
        return replace(found, rows=min(found.rows, found.max_rows))


@dataclass(frozen=True, eq=False)
class _Step:
    """The base of the nodes that have one input, and keep its partitions."""

    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    @cached_property
    def columns(self) -> frozenset[ColumnId]:
        return self.input.columns

    @cached_property
    def npartitions(self) -> int:
        return self.input.npartitions

    @cached_property
    def estimate(self) -> Estimate | None:
        return self.input.estimate


@dataclass(frozen=True, eq=False)
class Filter(_Step):
    """The rows that pass all of the predicates."""

    predicates: tuple[Predicate, ...]

    @cached_property
    def estimate(self) -> Estimate | None:
        return self.input.estimate and filtered(self.input.estimate, _written(self.predicates))


@dataclass(frozen=True, eq=False)
class Assign(_Step):
    """The rows with one more column."""

    column: ColumnId
    expression: Expression

    @cached_property
    def columns(self) -> frozenset[ColumnId]:
        return self.input.columns | {self.column}

    @cached_property
    def estimate(self) -> Estimate | None:
        return self.input.estimate and self.input.estimate.with_column(self.column, self.expression)


@dataclass(frozen=True, eq=False)
class Coalesce(_Step):
    """The rows in the ``count`` partitions that the call promised.

    Neighbouring partitions are concatenated, or empty ones are added at the end.
    """

    count: int

    @cached_property
    def npartitions(self) -> int:
        return self.count


@dataclass(frozen=True, eq=False)
class Join:
    """A join of two nodes.

    Attributes
    ----------
    written
        The call that this join stands for. The planner doesn't look at it.
    made
        The columns that the join makes rather than passes on, each with the columns that it comes
        from: an outer join's shared key, the indicator, and any whose type it changes.
    tested
        The columns that its condition reads, or that a diff compares.
    stays
        The sides of a shuffle whose rows mostly lie where it would send them.
    moved
        Whether its inputs differ from those that it was written with.
    """

    inputs: tuple[Node, Node]
    keys: tuple[tuple[ColumnId, ...], tuple[ColumnId, ...]]
    domains: Sequence[Domain]
    spec: JoinSpec
    resources: Resources
    strategy: JoinStrategy
    transport: Transport
    plan: Plan
    written: Any
    made: Mapping[ColumnId, Mapping[Side, ColumnId]] = field(default_factory=dict)
    tested: frozenset[ColumnId] = frozenset()
    stays: tuple[Side, ...] = ()
    moved: bool = False

    @cached_property
    def columns(self) -> frozenset[ColumnId]:
        return frozenset(self.made).union(
            *(self.inputs[s].columns for s in output_sides(self.spec))
        )

    @cached_property
    def npartitions(self) -> int:
        return output_count(self.spec, self.strategy, [x.npartitions for x in self.inputs])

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

    @property
    def spreads(self) -> bool:
        """Whether this is a shuffle whose result has no layout and no order."""
        return isinstance(self.strategy, Shuffle) and self.strategy.spreads

    @property
    def probe_side(self) -> Side | None:
        """For a broadcast, the side whose partitions and order the result has."""
        return self.strategy.side.other if isinstance(self.strategy, Broadcast) else None

    def pieces(self, side: Side) -> int:
        """Return into how many pieces the join cuts each of a side's partitions."""
        strategy = self.strategy
        return strategy.pieces if isinstance(strategy, Broadcast) and side != strategy.side else 1

    @property
    def is_fused(self) -> bool:
        """Whether this is a broadcast that runs as one step of its probe side's tasks.

        It can't if it needs a task of its own afterwards, for unmatched build rows or a check.
        """
        side, spec = self.probe_side, self.spec
        if side is None or spec.is_temporal or spec.is_gated or self.made:
            return False
        typed = all(domain.kind is not None for domain in self.domains)
        return typed and not (spec.emits_alone(side.other) or spec.unique[side])

    @property
    def defers(self) -> bool:
        """Whether the tasks leave a check, or some rows, to the join's last task."""
        spec = self.spec
        if spec.is_gated or (spec.is_temporal and spec.unique[LEFT]):
            return True
        by_hot_keys = spec.has_condition and not spec.is_temporal
        return self.spreads and (by_hot_keys or spec.kind is JoinKind.OVERLAP)


Node = Table | Filter | Assign | Coalesce | Join


def is_filtered(node: Node) -> bool:
    """Whether any step at or below the node may drop rows."""
    if isinstance(node, Table):
        return node.filtered or bool(node.predicates or node.transfers)
    return isinstance(node, Join | Filter) or is_filtered(node.input)


def with_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    """Return the node over other inputs."""
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node
    assert not isinstance(node, Table)
    if isinstance(node, Join):
        return replace(node, inputs=(inputs[LEFT], inputs[RIGHT]))
    return replace(node, input=inputs[0])


def with_tables(node: Node, change: Callable[[Table], Table]) -> Node:
    """Return the tree with a function applied to each of its tables."""
    if isinstance(node, Table):
        return change(node)
    return with_inputs(node, [with_tables(below, change) for below in node.inputs])


def walk(node: Node) -> Iterator[Node]:
    """Give every node of the tree, each before its inputs, and left before right."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack.extend(reversed(node.inputs))


def tables_of(node: Node) -> list[Table]:
    return [found for found in walk(node) if isinstance(found, Table)]


def joins_of(node: Node) -> list[Join]:
    return [found for found in walk(node) if isinstance(found, Join)]


def wanted_columns(tree: Node, wanted: frozenset[ColumnId]) -> dict[Node, frozenset[ColumnId]]:
    """Return the columns that each node must give, for the tree to give the ``wanted`` ones."""
    found = {tree: wanted}
    for node in walk(tree):
        needed = found[node] | _own_columns(node, found[node])
        found |= {below: needed & below.columns for below in node.inputs}
    return found


def _own_columns(node: Node, wanted: frozenset[ColumnId]) -> frozenset[ColumnId]:
    """Return the columns that a node reads from its inputs, besides those that it passes on."""
    match node:
        case Filter():
            return columns_of(p.expression for p in node.predicates)
        case Assign() if node.column in wanted:
            return node.expression.columns
        case Join():
            sources = [c for made in wanted & node.made.keys() for c in node.made[made].values()]
            return frozenset([*node.keys[LEFT], *node.keys[RIGHT], *node.tested, *sources])
        case _:
            return frozenset()


def _written(predicates: Sequence[Predicate]) -> list[Expression]:
    return [p.expression for p in predicates if not p.implied]
