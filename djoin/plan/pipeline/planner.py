"""The choice of every join's strategy in a pipeline, now that its columns and filters are known.

A call promises its result's number of partitions, and most strategies also promise a layout or an
order. Where a user can see those, a node is planned to *keep* them. Below an aggregate, a write or
a join that moves its rows, it is free.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from djoin.plan.describe import describe
from djoin.plan.explain import Plan
from djoin.plan.pipeline.join_order import Region, is_reorderable, ordered
from djoin.plan.pipeline.nodes import (
    Coalesce,
    ColumnId,
    Join,
    Node,
    Table,
    is_filtered,
    with_inputs,
)
from djoin.plan.planner import Planner, choose_transport
from djoin.plan.spec import SIDES, Side
from djoin.plan.statistics import InputStats, OutputStats, sized
from djoin.plan.strategies import Broadcast, Shuffle, relies_on_partitions


@dataclass(frozen=True)
class PipelinePlanner:
    """The planner of one pipeline. ``needed`` has the columns that count towards sizes."""

    needed: Collection[ColumnId]
    reorder: bool

    def plan(self, node: Node, keep: bool) -> Node:
        """Return the planned node. With ``keep`` it has the partitions that its call promised."""
        if keep and not _promises_order(node):
            return Coalesce(self.plan(node, keep=False), node.npartitions)
        if isinstance(node, Table):
            return node if keep else _without_pruned(node)
        if not isinstance(node, Join):
            return with_inputs(node, [self.plan(node.input, keep)])
        if not keep and (reordered := self._reordered(node)):
            return reordered
        if keep or not _may_change_strategy(node):
            left, right = (self.plan(node.inputs[s], _needs_kept(node, s, keep)) for s in SIDES)
            return replace(node, inputs=(left, right))
        left, right = (self.plan(below, keep=False) for below in node.inputs)
        return self._with_strategy(replace(node, inputs=(left, right)))

    def _reordered(self, top: Join) -> Node | None:
        """Return the region of inner joins that ends here in a new order, if there is one."""
        if not (self.reorder and is_reorderable(top) and top.estimate):
            return None
        limit = top.resources.broadcast_limit

        def is_large(node: Node) -> bool:
            return (self._stats(node).max_bytes or 0) > limit

        # A join that moves no rows is worth keeping, unless a broadcast can take its place.
        region = Region.below(
            top, lambda join: _may_change_strategy(join) or not all(map(is_large, join.inputs))
        )
        if len(region.joins) < 2 or not all(node.estimate for node in region.relations):
            return None
        relations = [self.plan(node, keep=False) for node in region.relations]
        return ordered(
            region, relations, lambda x: self._stats(x).nbytes or 0, is_large, self._with_strategy
        )

    def _with_strategy(self, join: Join) -> Join:
        stats, resources = [self._stats(node) for node in join.inputs], join.resources
        # The build sides of fused probes are all in memory at once.
        room = resources.max_build_bytes - max(map(self._fused_bytes, join.inputs))
        fraction = min(resources.broadcast_fraction, max(0, room) / resources.worker_memory)
        inputs = [node.estimate for node in join.inputs]
        output = OutputStats.of(join.estimate, inputs, join.columns.intersection(self.needed))
        planner = Planner(join.spec, stats, replace(resources, broadcast_fraction=fraction), output)
        strategy = planner.choose()
        count = strategy.partitioner.n if isinstance(strategy, Shuffle) else 1
        dtypes = [x.dtype for node in join.inputs for x in node.columns if x in self.needed]
        transport = choose_transport(stats, count, resources, dtypes)
        plan = describe(planner, strategy, transport, _keys_text(join))
        return replace(join, strategy=strategy, transport=transport, plan=_in_place_of(join, plan))

    def _stats(self, node: Node) -> InputStats:
        columns = [column for column in node.columns if column in self.needed]
        return sized(node.npartitions, node.estimate, columns, is_filtered(node))

    def _fused_bytes(self, node: Node) -> int:
        """Return the size of the build sides that the node's own tasks probe."""
        total = 0
        while not isinstance(node, Table):
            if not isinstance(node, Join):
                node = node.input
            elif (side := node.probe_side) is not None:
                total += self._stats(node.inputs[side.other]).max_bytes or 0
                node = node.inputs[side]
            else:
                break
        return total


def _promises_order(node: Node) -> bool:
    """Whether anything is promised about which partition a row is in, or where in it."""
    while not isinstance(node, Table):
        if not isinstance(node, Join):
            node = node.input
        elif node.probe_side is not None:
            node = node.inputs[node.probe_side]
        else:
            return not node.spreads
    return True


def _may_change_strategy(join: Join) -> bool:
    """Whether the user left the strategy open, and the call found no layout to make use of."""
    is_open = not (join.spec.is_pinned or join.spec.is_temporal)
    return is_open and (join.spreads or isinstance(join.strategy, Broadcast))


def _needs_kept(join: Join, side: Side, keep: bool) -> bool:
    """Whether a join that keeps its strategy needs a side's partitions as they were at the call."""
    if join.spec.is_temporal:  # Ties between equal times go by the order of the rows.
        return True
    return relies_on_partitions(join.strategy, side) or (keep and side == join.probe_side)


def _without_pruned(table: Table) -> Table:
    if not table.pruned:
        return table
    left = [number for number in table.partitions if number not in table.pruned]
    return replace(table, partitions=left or table.partitions[:1])


def _in_place_of(join: Join, plan: Plan) -> Plan:
    """Return a join's new plan, with what only its call knew: the layouts of its inputs."""
    written = dict(join.plan._lines) if not join.moved else {}
    kept = {label: written[label] for label in ("not merge", "not aligned") if label in written}
    if join.plan._title.startswith(f"{join.spec.how} ") and not join.moved:
        plan = replace(plan, _title=f"{join.plan._title.rpartition(': ')[0]}: {plan.strategy}")
    return replace(
        plan, _lines=tuple((dict(plan._lines) | kept).items()), _created=join.plan._created
    )


def _keys_text(join: Join) -> str:
    pairs = zip(*join.keys, strict=True)
    return ", ".join(" = ".join(dict.fromkeys(map(str, pair))) for pair in pairs)
