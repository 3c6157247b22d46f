"""The plan of rows that several parts of a query read, made for what those parts need together.

It gives the columns that any of them reads, and only the rows that pass the filters of one.

::

    Join                                     Sink
      CommonTable totals: year == 2025         Filter year == 2025 | year == 2026
      CommonTable totals: year == 2026           the definition of totals
"""

from collections.abc import Iterable
from typing import Any

from djoin.plan.logical import (
    CommonTable,
    Definition,
    Filter,
    LogicalNode,
    Predicate,
    Sink,
    wanted_columns,
)
from djoin.plan.scalar.expressions import ColumnRef, all_of, any_of, renamed


def plan_for_readers(definition: Definition, readers: Iterable[LogicalNode], reorder: bool) -> Sink:
    """Return a definition's plan, given the optimised plans that may read it."""
    uses = [
        (node, wanted)
        for plan in readers
        for node, wanted in wanted_columns(plan).items()
        if isinstance(node, CommonTable) and node.definition is definition
    ]
    read: set[Any] = {
        table.fields[column] for table, wanted in uses for column in table.columns_read(wanted)
    }
    rows = definition.plan
    if reorder and all(table.predicates for table, _ in uses):
        kept = any_of(
            renamed(all_of(x.expression for x in table.predicates), table.fields)
            for table, _ in uses
        )
        rows = Filter((rows,), (Predicate(kept),))
    return Sink(
        (rows,),
        outputs=[[ColumnRef(column, column.dtype) for column in sorted(read)]],
        exposure=max(table.exposure for table, _ in uses),
    )
