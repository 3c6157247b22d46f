"""Partition pruning: a scan leaves out the files and row groups that its predicates rule out.

::

    Scan day >= 6: days 1 to 8    ->    Scan day >= 6: days 6 to 8
"""

from dataclasses import replace

from djoin.plan.logical import LogicalNode, Scan, Table, with_tables


def prune_partitions(plan: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan with each scan pruned. Its partitions stay, though some may now be empty."""
    return with_tables(plan, _pruned)


def _pruned(table: Table) -> Table:
    if not (isinstance(table, Scan) and table.predicates):
        return table
    (source, share), stored = table.source.pruned(table), table.stored
    if stored and not table.filtered:
        stored = replace(stored, max_rows=stored.max_rows * share)
    return replace(table, source=source, stored=stored)
