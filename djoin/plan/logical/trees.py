"""Functions over a whole logical plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from djoin.kernels.columns.arrays import nullable
from djoin.plan.logical.aggregate import Aggregate
from djoin.plan.logical.base import (
    Columns,
    LogicalNode,
    Sink,
)
from djoin.plan.logical.join import Join
from djoin.plan.logical.rows import (
    Filter,
    Project,
    RowNumbers,
)
from djoin.plan.logical.sorts import SortKey
from djoin.plan.logical.tables import Table
from djoin.plan.scalar.expressions import ColumnRef


def walk(node: LogicalNode) -> Iterator[LogicalNode]:
    """Give every node of the tree, each before its inputs, and left before right."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack.extend(reversed(node.inputs))


def tables_of(node: LogicalNode) -> list[Table]:
    return [found for found in walk(node) if isinstance(found, Table)]


def joins_of(node: LogicalNode) -> list[Join]:
    return [found for found in walk(node) if isinstance(found, Join)]


def with_tables(node: LogicalNode, change: Callable[[Table], Table]) -> LogicalNode:
    """Return the tree with a function applied to each of its tables."""
    if isinstance(node, Table):
        return change(node)
    return node.with_inputs(with_tables(below, change) for below in node.inputs)


def usual_order(node: LogicalNode, through_numbers: bool = True) -> list[SortKey]:
    """Return the keys by which a node's rows are sorted if the result shows them, or none."""
    while isinstance(node, Filter | Project) or (through_numbers and isinstance(node, RowNumbers)):
        node = node.input
    keys = node.keys if isinstance(node, Aggregate) and node.is_shown_sorted else ()
    return [SortKey(ColumnRef(key, nullable(key.dtype))) for key in keys]


def is_filtered(node: LogicalNode) -> bool:
    """Whether any step at or below the node may drop rows that its estimate counts."""
    if isinstance(node, Table):
        return node.filtered or bool(node.predicates or node.transfers)
    return isinstance(node, Join | Filter) or any(map(is_filtered, node.inputs))


def wanted_columns(tree: LogicalNode, wanted: Columns = frozenset()) -> dict[LogicalNode, Columns]:
    """Return the columns that each node must give, which is projection push-down."""
    found = {tree: wanted}
    for node in walk(tree):
        needed = found[node].union(node.reads(found[node]))
        found |= {below: needed & below.columns for below in node.inputs}
    return found


def sizing_columns(plan: LogicalNode) -> Columns:
    """Return the columns that count towards the sizes in a whole plan."""
    wanted = wanted_columns(plan, plan.sized_by if isinstance(plan, Sink) else plan.columns)
    return frozenset().union(*wanted.values())
