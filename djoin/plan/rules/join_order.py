"""Join reordering, which puts the inner join with the smallest result first.

A *region* is a connected group of inner joins that may be reordered. Its *relations* are its
inputs: tables, or joins that must stay as they are. The largest relation drives. The others are
joined to it one at a time, the smallest result first.

So every build side is a relation and never the result of a reordered join, whose size would have no
useful bound. Predicate transfer makes up for that: it shrinks a relation as joining it would.

Estimates can't see a hot key. So a join that may multiply rows never moves ahead of a filter over
several relations, and one that is known to do so never moves ahead at all. If one does move, the
key filters first drop what the joins that it passes would have. A region stays as written if no
order allows for this, or if the best one is expected to make far more rows.

::

    Join on item                           Join on store
      Join on store                          Join on item
        Scan sales                    ->       Scan sales
        Scan stores                            Scan items: brand == 'Ash'
      Scan items: brand == 'Ash'             Scan stores
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from djoin.kernels.columns.arrays import arrow_type
from djoin.plan.estimates import Estimate, key_domain
from djoin.plan.logical import (
    ColumnId,
    Columns,
    Filter,
    Join,
    LogicalNode,
    Predicate,
    Project,
    Table,
    joins_of,
    sizing_columns,
    walk,
    with_tables,
)
from djoin.plan.scalar.expressions import can_fail
from djoin.plan.spec import LEFT, RIGHT, SIDES, Equi, Side, by_side
from djoin.plan.statistics import InputStats, sized

# Results within this ratio count as equally large, since the estimates are no better.
_TIE = 1.25
_MUCH_WORSE = 2.0  # This many times the rows that the written order handles.
_NEARLY_ALL = 0.9  # With this many distinct values for each row, some columns may be a key.


def reorder_joins(plan: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan with each region that isn't exposed in a good order."""
    return _reordered(plan, sizing_columns(plan)) if reorder else plan


def _reordered(node: LogicalNode, sized_by: Columns) -> LogicalNode:
    def size_of(relation: LogicalNode) -> InputStats:
        return sized(1, relation.estimate, relation.columns & sized_by, filtered=False)

    if isinstance(node, Join) and not node.is_exposed and _is_reorderable(node) and node.estimate:
        limit = node.promise.resources.broadcast_limit

        def is_large(relation: LogicalNode) -> bool:
            return (size_of(relation).max_bytes or 0) > limit

        # A join that moves no rows is worth keeping, unless a broadcast can take its place.
        region = _Region.below(
            node, lambda join: join.may_change_strategy or not all(map(is_large, join.inputs))
        )
        if len(region.joins) > 1 and all(relation.estimate for relation in region.relations):
            relations = [_reordered(relation, sized_by) for relation in region.relations]
            found = _ordered(region, relations, lambda x: size_of(x).nbytes or 0, is_large)
            if found and _rows_handled(found) <= _MUCH_WORSE * _rows_handled(node):
                is_risky = any(
                    x.moved and _may_multiply(x, trusts_counts=False) for x in joins_of(found)
                )
                return with_tables(found, _guarded) if is_risky else found
    return node.with_inputs(_reordered(below, sized_by) for below in node.inputs)


def _guarded(table: Table) -> Table:
    """Have the key filters drop a hot key that a join, which now comes later, was to drop."""
    return replace(table, transfers=tuple(replace(x, is_guard=True) for x in table.transfers))


def _rows_handled(tree: LogicalNode) -> float:
    """Estimate the work of a tree, as the rows that its tables and its joins give."""
    return sum(x.estimate.rows for x in walk(tree) if isinstance(x, Table | Join) and x.estimate)


@dataclass
class _Region:
    """Some inner joins, their relations, and the filters and projections that stood among them."""

    joins: list[Join] = field(default_factory=list)
    relations: list[LogicalNode] = field(default_factory=list)
    predicates: list[Predicate] = field(default_factory=list)
    projects: list[Project] = field(default_factory=list)  # Each after those that it reads.
    # The columns that must all be at hand to use any key of a join, for those that have to wait.
    needs: dict[Join, Columns] = field(default_factory=dict)

    @staticmethod
    def below(top: Join, may_move: Callable[[Join], bool]) -> "_Region":
        """Return the largest region that ends in this join."""
        region, keys = _Region(), set[ColumnId]()

        def inside(node: LogicalNode) -> bool:
            if isinstance(node, Join):
                same_machines = node.promise.resources == top.promise.resources
                return _is_reorderable(node) and same_machines and may_move(node)
            if isinstance(node, Project) and (node.column in keys or can_fail(node.expression)):
                return False
            return isinstance(node, Filter | Project) and inside(node.input)

        def add(node: LogicalNode) -> tuple[Columns, bool]:
            """Return the relations' columns below a node, and whether it tests several at once."""
            if not inside(node):
                region.relations.append(node)
                return node.columns, False
            if isinstance(node, Join):
                keys.update(*node.keys, node.tested_columns)
            below, tests = zip(*map(add, node.inputs), strict=True)
            columns, is_tested = frozenset[ColumnId]().union(*below), any(tests)
            if isinstance(node, Join):
                region.joins.append(node)
                if _may_multiply(node, trusts_counts=not is_tested):
                    region.needs[node] = columns
                elif node.spec.has_condition:
                    region.needs[node] = node.tested_columns.union(*node.keys)
                return columns, is_tested or node.spec.has_condition
            if isinstance(node, Filter):
                region.predicates += node.predicates
            elif isinstance(node, Project):
                region.projects.append(node)
            return columns, is_tested or isinstance(node, Filter)

        add(top)
        return region


def _may_multiply(join: Join, trusts_counts: bool) -> bool:
    """Whether a key may repeat on both sides of a join.

    Few columns are known to be unique, so serial numbers pass for a key too. With
    ``trusts_counts``, so does anything that has room for as many values as its table has rows.
    """

    def is_key(found: Estimate | None, keys: Sequence[ColumnId]) -> bool:
        if found is None or found.is_unique_by(keys):
            return found is not None
        stats = [found.columns[key] for key in keys]
        room = math.prod(own.distinct for own in stats) / max(1, *(x.table_rows for x in stats))
        return any(own.is_serial for own in stats) or (trusts_counts and room >= _NEARLY_ALL)

    return not any(is_key(join.inputs[side].estimate, join.keys[side]) for side in SIDES)


def _is_reorderable(join: Join) -> bool:
    """Whether the join's result is the same wherever it runs, and no argument fixes its place."""
    spec = join.spec
    plain = spec.how == "inner" and isinstance(spec.match, Equi)
    # A condition that may fail must see only the pairs that it was written for.
    is_safe = bool(join.condition) and not any(map(can_fail, join.condition.values()))
    plain &= not spec.is_pinned and (is_safe or not spec.has_condition)
    typed = all(arrow_type(key.dtype) is not None for keys in join.keys for key in keys)
    return plain and typed and not join.made and all(d.form != "object" for d in join.domains)


@dataclass(frozen=True)
class _KeyPair:
    """One pair of a written join's key columns."""

    join: Join
    position: int

    def column(self, side: Side) -> ColumnId:
        return self.join.keys[side][self.position]

    def side_in(self, node: LogicalNode) -> Side | None:
        return next((side for side in SIDES if self.column(side) in node.columns), None)


def _ordered(
    region: _Region,
    relations: Sequence[LogicalNode],
    size_of: Callable[[LogicalNode], float],
    is_large: Callable[[LogicalNode], bool],
) -> LogicalNode | None:
    """Join a region's ``relations``, which have estimates, in a good order, if one is allowed.

    ``is_large`` says whether a relation is too large to broadcast.
    """
    pairs = [_KeyPair(join, i) for join in region.joins for i in range(len(join.domains))]
    touching = {x: [pair for pair in pairs if pair.side_in(x) is not None] for x in relations}
    large = set(filter(is_large, relations))
    current = max(relations, key=size_of)
    remaining, unused = [x for x in relations if x is not current], list(region.joins)
    predicates, projects = region.predicates, region.projects
    shuffled_on: tuple[ColumnId, ...] = ()
    while remaining:
        links = {x: [p for p in touching[x] if p.side_in(current) is not None] for x in remaining}
        candidates = [x for x in remaining if _is_ready(region, links[x], current, x)]
        if not candidates:
            return None
        rows = {x: _result_rows(current, x, links[x]) for x in candidates}
        # Part of a composite key, such as its country, could multiply the rows enormously, and
        # unseen. A join that is expected to multiply them is no better, though.
        most = _TIE * max(min(rows.values()), current.estimate.rows if current.estimate else 0)
        safe = [x for x in candidates if rows[x] <= most and _completes(links[x], current, x)]
        candidates = safe or candidates
        ties = [x for x in candidates if rows[x] <= _TIE * min(map(rows.__getitem__, candidates))]
        # Shuffle while the rows are narrow, and first by the key that they already lie by.
        chosen = min(
            ties,
            key=lambda x: (x not in large, _key_columns(links[x], current) != shuffled_on, rows[x]),
        )
        if chosen in large:
            shuffled_on = _key_columns(links[chosen], current)
        if (written := _stand_in(links[chosen], unused)) is None:
            return None
        remaining.remove(chosen)
        unused.remove(written)
        current = _joined(written, current, chosen, links[chosen])
        current, predicates, projects = _with_ready_steps(current, predicates, projects)
    return current


def _is_ready(
    region: _Region, links: Sequence[_KeyPair], current: LogicalNode, relation: LogicalNode
) -> bool:
    """Whether a relation may be joined now by these keys, which one join must be able to match."""
    joins, columns = {pair.join for pair in links}, current.columns | relation.columns
    return (
        len({join.spec.nulls_equal for join in joins}) == 1
        and sum(join.spec.has_condition for join in joins) <= 1
        and all(region.needs[join] <= columns for join in joins & region.needs.keys())
    )


def _stand_in(links: Sequence[_KeyPair], unused: Sequence[Join]) -> Join | None:
    """Return the written join to use for these keys. One with a condition serves only its own."""
    own = [pair.join for pair in links if pair.join in unused]
    plain = (join for join in [*own, *unused] if not join.spec.has_condition)
    return next((join for join in own if join.spec.has_condition), None) or next(plain, None)


def _key_columns(links: Sequence[_KeyPair], node: LogicalNode) -> tuple[ColumnId, ...]:
    return tuple(pair.column(side) for pair in links if (side := pair.side_in(node)) is not None)


def _completes(links: Sequence[_KeyPair], current: LogicalNode, relation: LogicalNode) -> bool:
    """Whether joining the relation brings together all of the keys of some written join."""
    return any(
        all(
            key in current.columns or key in relation.columns
            for keys in p.join.keys
            for key in keys
        )
        for p in links
    )


def _result_rows(current: LogicalNode, relation: LogicalNode, links: Sequence[_KeyPair]) -> float:
    estimates: list[Estimate] = [x.estimate for x in (current, relation) if x.estimate]
    keys = _key_columns(links, current), _key_columns(links, relation)
    return math.prod(found.rows for found in estimates) / key_domain(estimates, keys)


def _joined(
    written: Join, current: LogicalNode, relation: LogicalNode, links: Sequence[_KeyPair]
) -> Join:
    """Return the written join over these two nodes, each on the side that has its key."""
    side = next((p.side_in(current) for p in links if p.join is written), None) or LEFT
    inputs = by_side(side, current, relation)
    return replace(
        written,
        inputs=inputs,
        keys=(_key_columns(links, inputs[LEFT]), _key_columns(links, inputs[RIGHT])),
        domains=[pair.join.domains[pair.position] for pair in links],
        spec=replace(written.spec, nulls_equal=links[0].join.spec.nulls_equal),
        tested=[(LEFT if x in inputs[LEFT].columns else RIGHT, x) for _, x in written.tested],
        is_exposed=False,
        is_reordered=True,
        moved=any(inputs[s].columns != written.inputs[s].columns for s in SIDES),
    )


def _with_ready_steps(
    node: LogicalNode, predicates: Sequence[Predicate], projects: Sequence[Project]
) -> tuple[LogicalNode, list[Predicate], list[Project]]:
    """Apply the steps whose columns the node has. Return it, and the steps that must wait."""
    waiting = []
    for project in projects:
        if project.expression.columns <= node.columns:
            node = project.with_inputs([node])
        else:
            waiting.append(project)
    ready = tuple(p for p in predicates if p.expression.columns <= node.columns)
    later = [p for p in predicates if p not in ready]
    return Filter((node,), ready) if ready else node, later, waiting
