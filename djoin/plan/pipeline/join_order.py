"""The order of inner joins.

A *region* is a connected group of inner joins that may be reordered. Its *relations* are its
inputs: tables, or joins that must stay as they are. The largest relation drives. The others are
joined to it one at a time, the smallest result first.

So every build side is a relation and never the result of a reordered join, whose size would have no
useful bound. Filter transfer makes up for that: it shrinks a relation as joining it first would.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from djoin.kernels.columns.arrays import arrow_type
from djoin.plan.estimates import Estimate, key_domain
from djoin.plan.pipeline.nodes import Assign, ColumnId, Filter, Join, Node, Predicate
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side, by_side

# Results within this ratio count as equally large, since the estimates are no better.
_TIE = 1.25


@dataclass
class Region:
    """Some inner joins, their relations, and the filters and assignments that stood among them."""

    joins: list[Join] = field(default_factory=list)
    relations: list[Node] = field(default_factory=list)
    predicates: list[Predicate] = field(default_factory=list)
    assigns: list[Assign] = field(default_factory=list)  # Each after those that it reads.

    @staticmethod
    def below(top: Join, may_move: Callable[[Join], bool]) -> "Region":
        """Return the largest region that ends in this join."""
        region, keys = Region(), set[ColumnId]()

        def inside(node: Node) -> bool:
            if isinstance(node, Join):
                return is_reorderable(node) and node.resources == top.resources and may_move(node)
            if isinstance(node, Assign) and node.column in keys:
                return False
            return isinstance(node, Filter | Assign) and inside(node.input)

        def add(node: Node) -> None:
            if not inside(node):
                region.relations.append(node)
                return
            if isinstance(node, Join):
                keys.update(*node.keys)
            for below in node.inputs:
                add(below)
            if isinstance(node, Join):
                region.joins.append(node)
            elif isinstance(node, Filter):
                region.predicates += node.predicates
            elif isinstance(node, Assign):
                region.assigns.append(node)

        add(top)
        return region


def is_reorderable(join: Join) -> bool:
    """Whether the join's result is the same wherever it runs, and no argument fixes its place."""
    spec = join.spec
    plain = spec.how == "inner" and not (spec.is_pinned or spec.is_temporal or spec.nulls_equal)
    plain &= not spec.has_condition
    typed = all(arrow_type(key.dtype) is not None for keys in join.keys for key in keys)
    return plain and typed and not join.made and all(d.form != "object" for d in join.domains)


@dataclass(frozen=True)
class _KeyPair:
    """One pair of a written join's key columns."""

    join: Join
    position: int

    def column(self, side: Side) -> ColumnId:
        return self.join.keys[side][self.position]

    def side_in(self, node: Node) -> Side | None:
        return next((side for side in SIDES if self.column(side) in node.columns), None)


def ordered(
    region: Region,
    relations: Sequence[Node],
    size_of: Callable[[Node], float],
    is_large: Callable[[Node], bool],
    planned: Callable[[Join], Join],
) -> Node:
    """Join a region's ``relations``, which are planned and have estimates, in a good order.

    ``is_large`` says whether a relation is too large to broadcast. ``planned`` gives a join its
    strategy.
    """
    pairs = [_KeyPair(join, i) for join in region.joins for i in range(len(join.domains))]
    touching = {x: [pair for pair in pairs if pair.side_in(x) is not None] for x in relations}
    large = set(filter(is_large, relations))
    current = max(relations, key=size_of)
    remaining, unused = [x for x in relations if x is not current], list(region.joins)
    predicates, assigns = region.predicates, region.assigns
    shuffled_on: tuple[ColumnId, ...] = ()
    while remaining:
        links = {x: [p for p in touching[x] if p.side_in(current) is not None] for x in remaining}
        candidates = [x for x in remaining if links[x]]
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
        written = next((p.join for p in links[chosen] if p.join in unused), unused[0])
        remaining.remove(chosen)
        unused.remove(written)
        current = planned(_joined(written, current, chosen, links[chosen]))
        current, predicates, assigns = _with_ready_steps(current, predicates, assigns)
    return current


def _key_columns(links: Sequence[_KeyPair], node: Node) -> tuple[ColumnId, ...]:
    return tuple(pair.column(side) for pair in links if (side := pair.side_in(node)) is not None)


def _completes(links: Sequence[_KeyPair], current: Node, relation: Node) -> bool:
    """Whether joining the relation brings together all of the keys of some written join."""
    return any(
        all(
            key in current.columns or key in relation.columns
            for keys in p.join.keys
            for key in keys
        )
        for p in links
    )


def _result_rows(current: Node, relation: Node, links: Sequence[_KeyPair]) -> float:
    estimates: list[Estimate] = [x.estimate for x in (current, relation) if x.estimate]
    keys = _key_columns(links, current), _key_columns(links, relation)
    return math.prod(found.rows for found in estimates) / key_domain(estimates, keys)


def _joined(written: Join, current: Node, relation: Node, links: Sequence[_KeyPair]) -> Join:
    """Return the written join over these two nodes, each on the side that has its key."""
    side = next((p.side_in(current) for p in links if p.join is written), None) or LEFT
    inputs = by_side(side, current, relation)
    return replace(
        written,
        inputs=inputs,
        keys=(_key_columns(links, inputs[LEFT]), _key_columns(links, inputs[RIGHT])),
        domains=[pair.join.domains[pair.position] for pair in links],
        moved=any(inputs[s].columns != written.inputs[s].columns for s in SIDES),
    )


def _with_ready_steps(
    node: Node, predicates: Sequence[Predicate], assigns: Sequence[Assign]
) -> tuple[Node, list[Predicate], list[Assign]]:
    """Apply the steps whose columns the node has. Return it, and the steps that must wait."""
    waiting = []
    for assign in assigns:
        if assign.expression.columns <= node.columns:
            node = replace(assign, input=node)
        else:
            waiting.append(assign)
    ready = tuple(p for p in predicates if p.expression.columns <= node.columns)
    later = [p for p in predicates if p not in ready]
    return Filter(node, ready) if ready else node, later, waiting
