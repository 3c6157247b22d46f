"""The removal of ``nulls_equal`` from a join in which no null key can meet another.

Such a join then has keys of one word, drops the null keys of a side early, and moves with others.

::

    Join on k, nulls equal          Join on k
      Scan k                  ->      Scan k
      Scan k, with no nulls           Scan k, with no nulls
"""

from dataclasses import replace

from djoin.kernels.columns.arrays import arrow_type
from djoin.plan.logical import ColumnId, Join, LogicalNode
from djoin.plan.spec import LEFT, RIGHT, Equi


def simplify_null_keys(node: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the tree with ``nulls_equal`` only where it may change the result."""
    node = node.with_inputs(simplify_null_keys(below, reorder) for below in node.inputs)
    if not (reorder and isinstance(node, Join) and node.spec.nulls_equal):
        return node
    # A layout that the call relies on or promises may go by the rule for nulls.
    is_free = isinstance(node.spec.match, Equi) and node.may_change_strategy
    is_moot = is_free and all(
        _has_no_nulls(node.inputs[LEFT], left) or _has_no_nulls(node.inputs[RIGHT], right)
        for left, right in zip(*node.keys, strict=True)
    )
    return replace(node, spec=replace(node.spec, nulls_equal=False)) if is_moot else node


def _has_no_nulls(node: LogicalNode, key: ColumnId) -> bool:
    stats = node.estimate.columns.get(key) if node.estimate else None
    # A file's count of nulls leaves out NaN, which is a null key too.
    if stats is None or arrow_type(key.dtype) is None or key.dtype.kind == "f":
        return False
    return not stats.may_hold_nulls
