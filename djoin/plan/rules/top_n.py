"""Top-N: one end of a sort is found without sorting the rest.

::

    TopN 10                  RowNumbers
      RowNumbers        ->     TopN 10 by a
        Sort by a                Scan
          Scan
"""

from dataclasses import replace

from djoin.plan.logical import LogicalNode, Project, RowNumbers, Sort, TopN
from djoin.plan.scalar.expressions import can_fail


def fuse_top_n(node: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan with each sort below a ``TopN`` that has no keys made part of it."""
    node = node.with_inputs(fuse_top_n(below, reorder) for below in node.inputs)
    return _fused(node) if isinstance(node, TopN) and not node.keys else node


def _fused(top: TopN) -> LogicalNode:
    match below := top.input:
        case Sort():
            return replace(top, inputs=below.inputs, keys=below.keys)
        case Project() if not can_fail(below.expression):
            return below.with_inputs([_fused(replace(top, inputs=below.inputs))])
        case RowNumbers() if not top.from_end:
            return below.with_inputs([_fused(replace(top, inputs=below.inputs))])
    return top
