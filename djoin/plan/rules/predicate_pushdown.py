"""Predicate push-down: each conjunct of a filter moves to the lowest node that has its columns.

It stops above a side that an outer join may fill with nulls, and above one that a check needs
whole. Where joins may see other rows, a predicate on a key is also copied to the other side, and
one that drops an outer join's unmatched rows makes that an inner join. Where they may not, it
passes a join only to the left side, so that a left row which is read meets all of its partners.

::

    Filter k > 5, b == 1, a < b          Filter a < b
      Join left, on k               ->     Join inner, on k
        Scan k, a                            Scan k, a: k > 5
        Scan k, b                            Scan k, b: b == 1, k > 5

An OR first gives up its common factors. If it must still stay above a node, what it implies for
each input goes down as well.

::

    Filter (a == 1 & b < 5) | (a == 2 & b > 9)      Filter (a == 1 & b < 5) | (a == 2 & b > 9)
      Join                                      ->    Join
        Scan a                                          Scan a: a == 1 | a == 2
        Scan b                                          Scan b: b < 5 | b > 9
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from djoin.kernels.columns.arrays import arrow_type, nullable
from djoin.plan.logical import (
    ColumnId,
    Columns,
    Filter,
    Join,
    LogicalNode,
    Predicate,
    Sink,
    Table,
    UnaryNode,
    Union,
    joins_of,
    unknown_node,
)
from djoin.plan.scalar.expressions import ColumnRef, FunctionCall, rejects_nulls, renamed
from djoin.plan.scalar.implications import factored, implied_on
from djoin.plan.spec import LEFT, SIDES, ByValues, Side
from djoin.plan.strategies import probe_side, spreads

_MayPass = Callable[[Columns], bool]  # Whether a filter on these columns may go to an input.


def push_down_predicates(
    node: LogicalNode, reorder: bool, above: Sequence[Predicate] = ()
) -> LogicalNode:
    """Return the tree with its predicates, and those from ``above``, as low as they can go."""
    tests: list[_MayPass]
    match node:
        case Table():
            return replace(node, predicates=(*node.predicates, *above)) if above else node
        case Filter():
            own = [
                replace(p, expression=x) for p in node.predicates for x in factored(p.expression)
            ]
            return push_down_predicates(node.input, reorder, [*own, *above])
        case Union():
            return node.with_inputs(
                push_down_predicates(x, reorder, [_renamed(p, node.columns_in(i)) for p in above])
                for i, x in enumerate(node.inputs)
            )
        case Join():
            node = _inner_if_filtered(node, above) if reorder else node
            tests = [partial(_decides, node, side, reorder) for side in SIDES]
        case UnaryNode():
            tests = [node.commutes_with_filter]
        case Sink():
            tests = [lambda columns: False for _ in node.inputs]
        case _:
            raise unknown_node(node)
    below, kept = _divided(above, tests, derives=reorder)
    if isinstance(node, Join) and reorder:
        below = [[*below[s], *_implied(node, s, below[s.other])] for s in SIDES]
        below = [[*below[s], *_keys_not_missing(node, s)] for s in SIDES]
    elif isinstance(node, Join) and below[LEFT]:
        node = replace(node, skips_left_rows=True)
    node = node.with_inputs(
        push_down_predicates(x, reorder, pushed)
        for x, pushed in zip(node.inputs, below, strict=True)
    )
    return Filter((node,), tuple(kept)) if kept else node


def _renamed(predicate: Predicate, columns: Mapping[ColumnId, ColumnId]) -> Predicate:
    return replace(predicate, expression=renamed(predicate.expression, columns))


def _divided(
    predicates: Sequence[Predicate], tests: Sequence[_MayPass], derives: bool
) -> tuple[list[list[Predicate]], list[Predicate]]:
    """Return the predicates for each input of a node, and those that stay above it."""
    below = [[p for p in predicates if passes(p.expression.columns)] for passes in tests]
    kept = [p for p in predicates if not any(p in pushed for pushed in below)]
    for i, predicate in enumerate(kept if derives else ()):
        for passes, pushed in zip(tests, below, strict=True):
            if found := implied_on(predicate.expression, passes):
                pushed += [replace(predicate, expression=x) for x in factored(found)]
                kept[i] = replace(predicate, is_prefiltered=True)
    return below, kept


def _decides(join: Join, side: Side, reorder: bool, columns: Columns) -> bool:
    may_filter = join.spec.may_filter(side) and (reorder or side == LEFT)
    return may_filter and columns <= join.inputs[side].columns


def _inner_if_filtered(join: Join, predicates: Sequence[Predicate]) -> Join:
    """Make an inner join of a left or right join if a predicate drops all its unmatched rows."""
    spec, strategy = join.spec, join.promise.strategy
    is_plain = isinstance(spec.match, ByValues) and not (spec.is_pinned or join.made)
    if spec.how not in ("left", "right") or not is_plain:
        return join
    lacking = next(side for side in SIDES if spec.may_lack(side))
    if not (
        spreads(strategy) or probe_side(strategy) == lacking.other
    ):  # The partitions would change.
        return join
    for predicate in predicates:
        found = implied_on(predicate.expression, join.inputs[lacking].columns.issuperset)
        if found and rejects_nulls(found):
            return replace(join, spec=replace(spec, how="inner"))
    return join


def _keys_not_missing(join: Join, side: Side) -> list[Predicate]:
    """Return tests that drop the rows for which an outer join below has made a key null."""
    if not join.spec.may_prune(side) or join.spec.nulls_equal or join.spec.is_pinned:
        return []
    keys = (key for key in join.keys[side] if _is_null_extended(join.inputs[side], key))
    refs = (ColumnRef(key, nullable(key.dtype)) for key in keys)
    tests = (FunctionCall("notna", pd.Series.notna, (ref,), np.dtype(bool)) for ref in refs)
    return [Predicate(test, implied=True) for test in tests]


def _is_null_extended(node: LogicalNode, column: ColumnId) -> bool:
    """Whether an outer join at or below the node may put nulls in the column."""
    return any(
        join.spec.may_lack(side) and column in join.inputs[side].columns
        for join in joins_of(node)
        for side in SIDES
    )


def _implied(join: Join, side: Side, others: Sequence[Predicate]) -> list[Predicate]:
    """Return the other side's predicates on a key, as predicates on this side's key."""
    if not join.spec.may_prune(side) or join.spec.is_pinned:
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
