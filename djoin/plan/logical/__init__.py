"""The logical plan: a tree that says which rows a pipeline gives, and not how.

There are five families of nodes: a ``Table`` has no input, a ``UnaryNode`` one, a ``Join`` two and
a ``Union`` any number, and a ``Sink`` ends the tree. A rule knows a node only by its family and by
what that makes it declare. Nothing is declared by default, so a new kind of node can't be rewritten
wrongly unasked.

The nodes are in ``base``, ``tables``, ``rows``, ``aggregate``, ``sorts`` and ``join``, and
``trees`` has the functions over them.
"""

from djoin.plan.logical.aggregate import Aggregate, AggregateFunction, Measure
from djoin.plan.logical.base import (
    ColumnId,
    Columns,
    Exposure,
    KeyTransfer,
    LogicalNode,
    Predicate,
    Sink,
    UnaryNode,
    unknown_node,
)
from djoin.plan.logical.join import Join
from djoin.plan.logical.rows import (
    Coalesce,
    Filter,
    Project,
    Repartition,
    Repartitioning,
    RowNumbers,
    Union,
)
from djoin.plan.logical.sorts import Sort, SortKey, TopN
from djoin.plan.logical.tables import CommonTable, Definition, Opaque, Scan, ScanSource, Table
from djoin.plan.logical.trees import (
    is_filtered,
    joins_of,
    sizing_columns,
    tables_of,
    usual_order,
    walk,
    wanted_columns,
    with_tables,
)

__all__ = [
    "Aggregate",
    "AggregateFunction",
    "Coalesce",
    "ColumnId",
    "Columns",
    "CommonTable",
    "Definition",
    "Exposure",
    "Filter",
    "Join",
    "KeyTransfer",
    "LogicalNode",
    "Measure",
    "Opaque",
    "Predicate",
    "Project",
    "Repartition",
    "Repartitioning",
    "RowNumbers",
    "Scan",
    "ScanSource",
    "Sink",
    "Sort",
    "SortKey",
    "Table",
    "TopN",
    "UnaryNode",
    "Union",
    "is_filtered",
    "joins_of",
    "sizing_columns",
    "tables_of",
    "unknown_node",
    "usual_order",
    "walk",
    "wanted_columns",
    "with_tables",
]
