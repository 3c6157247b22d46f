"""The removal of steps that the result can't show: unread columns, and sorts whose order is lost.

It comes first, since a row number or a ``first`` that nobody reads would hold filters back.

::

    Aggregate sum(a) by k          Aggregate sum(a) by k
      Sort by a               ->     Scan
        RowNumbers
          Scan
"""

from dataclasses import replace

from djoin.plan.logical import (
    Aggregate,
    Columns,
    Exposure,
    LogicalNode,
    Project,
    RowNumbers,
    Sink,
    Sort,
    Union,
)


def remove_unused_steps(plan: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan without those steps."""
    wanted = plan.sized_by if isinstance(plan, Sink) else plan.columns
    return _used(plan, wanted, Exposure.PARTITIONS)


def _used(node: LogicalNode, wanted: Columns, exposure: Exposure) -> LogicalNode:
    match node:
        case Project() | RowNumbers() if node.column not in wanted:
            return _used(node.input, wanted, exposure)
        case Sort() if not exposure:
            return _used(node.input, wanted, exposure)
        case Aggregate():
            node = replace(node, measures={c: x for c, x in node.measures.items() if c in wanted})
        case Union():
            node = replace(node, sources={c: x for c, x in node.sources.items() if c in wanted})
        case _:
            pass
    needed = wanted.union(node.reads(wanted))
    return node.with_inputs(
        _used(below, needed & below.columns, own)
        for below, own in zip(node.inputs, node.exposes(exposure), strict=True)
    )
