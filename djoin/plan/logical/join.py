"""The node of a join."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from djoin.kernels.keys.domains import Domain
from djoin.plan.estimates import (
    ColumnStats,
    Estimate,
    joined,
    made_stats,
    output_sides,
)
from djoin.plan.logical.base import (
    ColumnId,
    Columns,
    Exposure,
    LogicalNode,
)
from djoin.plan.scalar.expressions import Expression, columns_of
from djoin.plan.spec import LEFT, RIGHT, SIDES, ByValues, JoinSpec, Side, WindowTotal
from djoin.plan.strategies import (
    Broadcast,
    JoinChoice,
    Shuffle,
    output_count,
    probe_side,
    relies_on_partitions,
    spreads,
)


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
    totals
        Those of the made columns that a window join totals.
    tested
        The columns that its condition reads, or that a diff compares, each after its side.
    condition
        The conjuncts of its condition that are still to be tested, by number, if they are known.
    is_exposed
        Whether the result can show which partition a row of this join is in, or where in it.
    skips_left_rows
        Whether a filter that was written after it drops left rows before it, in a plan as written.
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
    totals: Mapping[ColumnId, WindowTotal] = field(default_factory=dict)
    tested: Sequence[tuple[Side, ColumnId]] = ()
    condition: Mapping[int, Expression] = field(default_factory=dict)
    is_exposed: bool = True
    is_reordered: bool = False
    moved: bool = False
    skips_left_rows: bool = False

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
            # A source that nothing reads may have been removed.
            column: made_stats(
                [found.columns[x] for x in sources.values() if x in found.columns],
                column in self.totals,
            )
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
        passed = [exposure if side == probe_side(strategy) else Exposure.NONE for side in SIDES]
        if not isinstance(self.spec.match, ByValues):  # Equal times go by the right rows' order.
            passed[RIGHT] = Exposure.PARTITIONS
        return [
            Exposure.PARTITIONS if relies_on_partitions(strategy, side) else passed[side]
            for side in SIDES
        ]
