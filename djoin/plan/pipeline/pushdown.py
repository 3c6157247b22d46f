"""Filter push-down: each part of a filter moves down to the lowest node that has its columns.

It stops above a side that an outer join may fill with nulls, and above one that a check needs
whole.
"""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from djoin.kernels.columns.arrays import arrow_type, nullable
from djoin.plan.expressions import rejects_nulls, renamed
from djoin.plan.pipeline.nodes import (
    Assign,
    ColumnId,
    Filter,
    Join,
    Node,
    Predicate,
    Table,
    joins_of,
    with_inputs,
)
from djoin.plan.spec import SIDES, JoinSpec, Side


def push_filters(node: Node, infer: bool, above: Sequence[Predicate] = ()) -> Node:
    """Return the tree with its filters, and those from ``above``, as low as they can go.

    With ``infer`` a filter also changes what other rows a join reads: one on a key is copied to the
    other side, and one that drops an outer join's unmatched rows makes it an inner join.
    """
    match node:
        case Table():
            return replace(node, predicates=(*node.predicates, *above)) if above else node
        case Filter():
            return push_filters(node.input, infer, [*node.predicates, *above])
        case Join():
            node = _inner_if_filtered(node, above) if infer else node
            below = [[p for p in above if _decides(node, side, p)] for side in SIDES]
            kept = [p for p in above if not any(p in pushed for pushed in below)]
            if infer:
                below = [[*below[s], *_implied(node, s, below[s.other])] for s in SIDES]
        case _:
            made = {node.column} if isinstance(node, Assign) else set()
            below = [[p for p in above if not made & p.expression.columns]]
            kept = [p for p in above if made & p.expression.columns]
    inputs = [push_filters(x, infer, pushed) for x, pushed in zip(node.inputs, below, strict=True)]
    node = with_inputs(node, inputs)
    return Filter(node, tuple(kept)) if kept else node


def may_filter(spec: JoinSpec, side: Side) -> bool:
    """Whether dropping rows of a join's side does the same as dropping their rows of its result."""
    return not (spec.may_lack(side) or spec.unique[side] or spec.checks_matches)


def _decides(join: Join, side: Side, predicate: Predicate) -> bool:
    return may_filter(join.spec, side) and predicate.expression.columns <= join.inputs[side].columns


def _inner_if_filtered(join: Join, predicates: Sequence[Predicate]) -> Join:
    """Make an inner join of a left or right join if a predicate drops all its unmatched rows."""
    spec = join.spec
    if spec.how not in ("left", "right") or spec.is_pinned or spec.is_temporal or join.made:
        return join
    lacking = next(side for side in SIDES if spec.may_lack(side))
    if not (join.spreads or join.probe_side == lacking.other):  # The partitions would change.
        return join
    for expression in (predicate.expression for predicate in predicates):
        if expression.columns <= join.inputs[lacking].columns and rejects_nulls(expression):
            return replace(join, spec=replace(spec, how="inner"))
    return join


def _is_null_extended(node: Node, column: ColumnId) -> bool:
    """Whether an outer join at or below the node may put nulls in the column."""
    return any(
        join.spec.may_lack(side) and column in join.inputs[side].columns
        for join in joins_of(node)
        for side in SIDES
    )


def _implied(join: Join, side: Side, others: Sequence[Predicate]) -> list[Predicate]:
    """Return the other side's predicates on a key, as predicates on this side's key."""
    if not join.spec.may_prune(side) or join.spec.nulls_equal or join.spec.is_pinned:
        return []
    found = []
    for ours, theirs in zip(join.keys[side], join.keys[side.other], strict=True):
        # Floats that are equal as keys may still differ, as 0.0 and -0.0 do.
        alike = ours.dtype == theirs.dtype and not pd.api.types.is_float_dtype(ours.dtype)
        # The predicate takes the values in their first dtype, which may have no room for a null.
        may_misfit = nullable(ours.dtype) != ours.dtype and _is_null_extended(
            join.inputs[side], ours
        )
        if alike and not may_misfit and arrow_type(ours.dtype) is not None:
            found += [
                Predicate(renamed(p.expression, {theirs: ours}), implied=True)
                for p in others
                if p.expression.columns == {theirs}
            ]
    return found
