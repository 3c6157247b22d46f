"""Aggregate push-down: rows are totalled by a join's key before that join, and again after it.

That pays where it shrinks a shuffle. It also pays where the join only adds wide keys to group by,
such as a name and an address, which are then gathered for each group and not for each row.

::

    Aggregate sum(qty) by name, year         Aggregate sum of sums by name, year
      Join on day                              Join on customer
        Join on customer              ->         Aggregate sum(qty) by customer, year
          Scan sales                               Join on day
          Scan customers                             Scan sales
        Scan days                                    Scan days
                                                 Scan customers
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from djoin.kernels.columns.arrays import Dtype
from djoin.plan.estimates import grouped
from djoin.plan.logical import (
    Aggregate,
    ColumnId,
    Columns,
    Filter,
    Join,
    LogicalNode,
    Measure,
    Project,
)
from djoin.plan.rules.predicate_transfer import expected_rows
from djoin.plan.scalar.expressions import ColumnRef, can_fail, columns_of
from djoin.plan.scalar.functions import value_kind
from djoin.plan.spec import SIDES, Equi, Side, by_side

_SUMS = ("size", "count", "sum", "sum of sums")
_SHRINKS = 4  # The factor by which sizes must differ for the estimates to be believed.
_WIDE_KEY_BYTES = 32
# The groups of a smaller table are found by its row numbers, and there are few to gather.
_MANY_ROWS = 10_000


def push_down_aggregates(node: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan with each aggregate also below the joins where that pays."""
    if reorder and isinstance(node, Aggregate) and _can_be_split(node):
        for above, join, side in _joins_below(node):
            if (split := _split(node, above, join, side)) is not None:
                node = split
                break
    return node.with_inputs(push_down_aggregates(below, reorder) for below in node.inputs)


def _can_be_split(node: Aggregate) -> bool:
    functions = {measure.function for measure in node.measures.values()}
    return bool(node.keys) and functions <= {*_SUMS, "min", "max"} and node.estimate is not None


def _totalled(node: Aggregate) -> Columns:
    return columns_of(x.input for x in node.measures.values() if x.input is not None)


_Path = Sequence[tuple[LogicalNode, int]]  # Nodes from the top down, each with the input taken.


def _joins_below(top: Aggregate) -> Iterator[tuple[_Path, Join, Side]]:
    """Give each join that the totalled rows pass, with the nodes above it and those rows' side."""
    node, totalled = top.input, _totalled(top)
    path: list[tuple[LogicalNode, int]] = []
    while True:
        if isinstance(node, Filter) or (
            isinstance(node, Project) and not can_fail(node.expression)
        ):
            position = 0
        elif isinstance(node, Join) and _may_move(node):
            sides = [side for side in SIDES if totalled <= node.inputs[side].columns]
            if not sides:
                return
            position = side = max(sides, key=lambda x: expected_rows(node.inputs[x]) or 0)
            if node.spec.how == "inner" or not path:
                yield list(path), node, side
            if node.spec.may_lack(side):
                return
        else:
            return
        path.append((node, position))
        node = node.inputs[position]


def _may_move(join: Join) -> bool:
    spec = join.spec
    is_plain = isinstance(spec.match, Equi) and not (spec.has_condition or join.made)
    kinds = {value_kind(key.dtype) for keys in join.keys for key in keys}
    has_plain_keys = not (kinds & {"other", "category"})
    is_free = not join.keeps_promise and spec.how in ("inner", "left", "right")
    return is_plain and has_plain_keys and is_free


def _split(top: Aggregate, above: _Path, join: Join, side: Side) -> Aggregate | None:
    """Return an aggregate as two, with one of its joins between them, if that is right and pays."""
    other, rows = join.inputs[side.other], join.inputs[side]
    for node, position in reversed(above):
        if not other.columns.isdisjoint(node.reads(node.columns)):
            return None
        inputs = [rows if i == position else below for i, below in enumerate(node.inputs)]
        rows = node.with_inputs(inputs)
        rows = replace(rows, is_reordered=True, moved=True) if isinstance(rows, Join) else rows
    if join.spec.may_lack(side) and not all(map(_ignores_missing_rows, top.measures.values())):
        return None
    keys = tuple(dict.fromkeys([*(x for x in top.keys if x in rows.columns), *join.keys[side]]))
    if not _pays(top, join, side, rows, keys):
        return None
    partials = {x: _partial_column(x, measure) for x, measure in top.measures.items()}
    first = Aggregate((rows,), keys, {partials[x]: own for x, own in top.measures.items()})
    moved = replace(join, inputs=by_side(side, first, other), is_reordered=True, moved=True)
    measures = {
        x: Measure(
            "sum of sums" if own.function in _SUMS else own.function,
            ColumnRef(partials[x], partials[x].dtype),
        )
        for x, own in top.measures.items()
    }
    return replace(top, inputs=(moved,), measures=measures)


def _ignores_missing_rows(measure: Measure) -> bool:
    """Whether a row of nulls, which an outer join adds, leaves a total as it is."""
    values = measure.input
    is_float_sum = values and "sum" in measure.function and values.dtype.kind == "f"
    return isinstance(values, ColumnRef) and not is_float_sum  # Its null would pass for a NaN.


def _pays(
    top: Aggregate, join: Join, side: Side, rows: LogicalNode, keys: Sequence[ColumnId]
) -> bool:
    other, count = join.inputs[side.other], expected_rows(rows)
    before, after = expected_rows(join.inputs[side]), expected_rows(join)
    if not (rows.estimate and other.estimate and top.estimate and count and before and after):
        return False
    if not before / _SHRINKS <= after <= before * _SHRINKS:  # The join drops rows, or makes many.
        return False
    added = [key for key in top.keys if key in other.columns]
    size, groups = other.estimate, grouped(rows.estimate, keys).rows
    tells_rows_apart = _SHRINKS * grouped(size, added).rows >= size.rows >= _MANY_ROWS
    if tells_rows_apart and size.row_bytes(added) >= _WIDE_KEY_BYTES:
        return True
    nbytes = size.rows * size.row_bytes([*added, *join.keys[side.other]])
    is_shuffled = nbytes > join.promise.resources.broadcast_limit
    return _SHRINKS * groups <= count and (is_shuffled or tells_rows_apart)


def _partial_column(total: ColumnId, measure: Measure) -> ColumnId:
    """Return the column of a total's first stage. A sum keeps all 64 bits there."""
    dtype: Dtype = total.dtype
    if measure.function in _SUMS and dtype.kind in "iuf":
        dtype = np.dtype(f"{dtype.kind}8")
    return replace(total, stage=total.stage + 1, dtype=dtype)
