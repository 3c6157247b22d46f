"""The release of the promises that nothing can check.

A call promises Dask its result's number of partitions, and most strategies also promise a layout or
an order. A node is *exposed* if the result can show those. Below an aggregate, or a join that moves
its rows, it isn't: a join there may take another strategy, and a scan drop its empty partitions.
Where only the number was promised, a ``Coalesce`` keeps that, and frees all below it.
A ``groupby`` whose rows show is sorted, as by pandas, so that no plan gives it another order.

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
    CommonTable,
    Exposure,
    Join,
    LogicalNode,
    Scan,
    Sort,
    usual_order,
)


def release_promises(plan: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan with ``is_exposed`` false on each join whose partitions nothing can see."""
    return _released(plan, Exposure.PARTITIONS)


def _released(node: LogicalNode, exposure: Exposure) -> LogicalNode:
    if exposure == Exposure.PARTITIONS and (isinstance(node, Sort) or not node.is_ordered):
        order = usual_order(node, through_numbers=False)  # Those have their own input sorted.
        shown = Sort((node,), order) if order else node
        return Coalesce((_released(shown, Exposure.ORDER),), node.npartitions)
    exposure = exposure if node.is_ordered else Exposure.NONE
    match node:
        case Scan() if not exposure:
            # A merge join reads each row group in a task of its own, which no other step gains by.
            source = node.source.rejoined(node.partitions)
            if empty := source.empty:
                left = [number for number in node.partitions if number not in empty]
                return replace(node, source=source, partitions=left or node.partitions[:1])
        case CommonTable():
            return replace(node, exposure=exposure)
        case Join():
            node = replace(node, is_exposed=bool(exposure))
        case _:
            pass
    return node.with_inputs(map(_released, node.inputs, node.exposes(exposure)))
