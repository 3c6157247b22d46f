"""The release of the promises that nothing can check.

A call promises Dask its result's number of partitions, and most strategies also promise a layout or
an order. A node is *exposed* if the result can show those. Below an aggregate, or a join that moves
its rows, it isn't: a join there may take another strategy, and a scan drop its empty partitions.
Where only the number was promised, a ``Coalesce`` keeps that, and frees all below it.

::

    Sink, exposed                  Sink, exposed
      Join: shuffle into 4    ->     Coalesce into 4
        Scan: 2 of 8 empty             Join: any strategy
        Scan                             Scan: 6 partitions
                                         Scan
"""

from dataclasses import replace

from djoin.plan.logical import (
    Coalesce,
    Filter,
    Join,
    LogicalNode,
    Project,
    Scan,
    Sink,
    Table,
    UnaryNode,
    unknown_node,
)
from djoin.plan.spec import SIDES, ByValues, Side
from djoin.plan.strategies import probe_side, relies_on_partitions, spreads


def release_promises(plan: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan with ``is_exposed`` false on each join whose partitions nothing can see."""
    return _released(plan, is_exposed=True)


def _released(node: LogicalNode, is_exposed: bool) -> LogicalNode:
    if is_exposed and not _promises_order(node):
        return Coalesce((_released(node, is_exposed=False),), node.npartitions)
    match node:
        case Scan() if not is_exposed and (empty := node.source.empty):
            left = [number for number in node.partitions if number not in empty]
            return replace(node, partitions=left or node.partitions[:1])
        case Table():
            return node
        case Sink():
            exposed = [node.exposes_partitions] * len(node.inputs)
        case UnaryNode():
            exposed = [node.exposes_partitions(is_exposed)]
        case Join():
            node = replace(node, is_exposed=is_exposed)
            exposed = [_exposes(node, side) for side in SIDES]
        case _:
            raise unknown_node(node)
    return node.with_inputs(map(_released, node.inputs, exposed))


def _promises_order(node: LogicalNode) -> bool:
    """Whether anything is promised about which partition a row is in, or where in it."""
    if isinstance(node, Filter | Project):
        return _promises_order(node.input)
    if not isinstance(node, Join):
        return True
    side = probe_side(node.promise.strategy)
    return (
        not spreads(node.promise.strategy) if side is None else _promises_order(node.inputs[side])
    )


def _exposes(join: Join, side: Side) -> bool:
    """Whether a join needs a side's partitions as they were at its call."""
    if not join.keeps_promise:
        return False
    if not isinstance(join.spec.match, ByValues):  # Ties between equal times go by the rows' order.
        return True
    strategy = join.promise.strategy
    return relies_on_partitions(strategy, side) or (
        join.is_exposed and side == probe_side(strategy)
    )
