"""The push-down of a join's condition: each part that reads one side only becomes its filter.

A row that fails such a part matches nothing. So it can be dropped, unless the side's unmatched rows
come out or are checked. A part that may fail stays, since it is to see only rows that have a pair.

::

    Join left, on k, if a < b and b > 5          Join left, on k, if a < b
      Scan k, a                            ->      Scan k, a
      Scan k, b                                    Filter b > 5
                                                     Scan k, b
"""

from dataclasses import replace

from djoin.plan.logical import Filter, Join, LogicalNode, Predicate
from djoin.plan.scalar.expressions import can_fail
from djoin.plan.spec import SIDES, Equi


def push_down_conditions(node: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the tree with a filter below each join for the one-sided parts of its condition."""
    node = node.with_inputs(push_down_conditions(below, reorder) for below in node.inputs)
    if not (reorder and isinstance(node, Join) and node.condition) or any(node.spec.unique):
        return node
    spec, inputs, rest = node.spec, list(node.inputs), dict(node.condition)
    for side in SIDES:
        own = [i for i, x in rest.items() if x.columns <= inputs[side].columns and not can_fail(x)]
        if own and not (spec.preserves(side) or spec.checks(side)):
            inputs[side] = Filter((inputs[side],), tuple(Predicate(rest.pop(i)) for i in own))
    if not rest and isinstance(spec.match, Equi):
        plain = replace(spec, has_condition=False)
        return replace(node, inputs=tuple(inputs), spec=plain, condition={}, tested=())
    return replace(node, inputs=tuple(inputs), condition=rest or node.condition)
