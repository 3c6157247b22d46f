"""The step from a pipeline's tree as it was written to the tree that will run."""

from dataclasses import replace
from itertools import compress

import numpy as np

from djoin.frame.pipeline.tables import Files
from djoin.plan.expressions import ColumnRef
from djoin.plan.pipeline.nodes import ColumnId, Node, Table, wanted_columns, with_tables
from djoin.plan.pipeline.placement import place_shuffles
from djoin.plan.pipeline.planner import PipelinePlanner
from djoin.plan.pipeline.pushdown import push_filters
from djoin.plan.pipeline.transfer import transfer_filters
from djoin.plan.pruning import Ranges, may_pass
from djoin.storage.pruning import NoRows, all_prunable, files_of, parts_of, pruned, value_ranges


def planned(tree: Node, wanted: frozenset[ColumnId], keep: bool, reorder: bool) -> Node:
    """Plan a tree to give the ``wanted`` columns, and with ``keep`` the promised partitions."""
    tree = with_tables(push_filters(tree, infer=reorder), _pruned)
    if reorder:
        tree = with_tables(transfer_filters(tree), _with_files_noted)
    needed = frozenset().union(*wanted_columns(tree, wanted).values())
    return place_shuffles(PipelinePlanner(needed, reorder).plan(tree, keep))


def _with_files_noted(table: Table) -> Table:
    """Return the table with a note of its files, if a filter may leave some of them unread."""
    source = table.source
    if (
        not (isinstance(source, Files) and (table.predicates or table.transfers))
        or source.before_pruning
    ):
        return table
    files = [files_of([fragment]) for fragment in all_prunable(source.fragments)]
    return replace(table, source=replace(source, before_pruning=files))


def _pruned(table: Table) -> Table:
    """Return the table without the files and row groups that its predicates rule out."""
    fragments = all_prunable(table.source.fragments) if isinstance(table.source, Files) else []
    if not (fragments and table.predicates):
        return table
    parts = parts_of(fragments)

    def ranges_of(ref: ColumnRef) -> Ranges:
        return value_ranges(fragments, table.fields[ref.column], ref.column.dtype)

    flags = np.all(
        [may_pass(p.expression, ranges_of, len(parts)) for p in table.predicates], axis=0
    )
    if flags.all():
        return table
    left, stored = pruned(fragments, flags), table.stored
    share = sum(part.size for part in compress(parts, flags)) / max(1, sum(p.size for p in parts))
    return replace(
        table,
        source=replace(_with_files_noted(table).source, fragments=left),
        stored=stored
        and (stored if table.filtered else replace(stored, max_rows=stored.max_rows * share)),
        pruned=frozenset(i for i, fragment in enumerate(left) if isinstance(fragment, NoRows)),
        skipped_files=files_of(fragments) - files_of(left),
    )
