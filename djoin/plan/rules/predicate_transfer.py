"""Predicate transfer: a small or filtered table's keys drop rows of larger ones as they are read.

A filter goes from one table to another if the joins between them make two of their columns equal.
Filters go one way, from small to large, and a table passes on the effect of those that it got. So a
filter on regions reaches the sales through the nations and the customers, before any row moves.

::

    Join on store                        Join on store
      Scan sales                    ->     Scan sales: store among the keys of stores
      Scan stores: country == 'NO'         Scan stores: country == 'NO'
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from djoin.kernels.columns.arrays import arrow_type
from djoin.kernels.keys.domains import Domain, domain_of
from djoin.plan.logical import (
    ColumnId,
    Join,
    KeyTransfer,
    LogicalNode,
    Scan,
    Table,
    UnaryNode,
    Union,
    is_filtered,
    joins_of,
    tables_of,
    unknown_node,
    with_tables,
)
from djoin.plan.resources import Resources
from djoin.plan.spec import SIDES, Equi
from djoin.plan.strategies import Merge

# A filter is made of at most this many keys, which one task must hold.
_MOST_KEYS, _BYTES_PER_KEY = 2**25, 32
# With no filter of its own, a table is worth a try only if its keys cost next to nothing.
_SMALL_ROWS, _SMALL_SHARE = 250_000, 0.1


def transfer_predicates(tree: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the tree with each table's ``transfers`` and ``reductions`` filled in."""
    if not reorder:
        return tree
    tables = sorted(tables_of(tree), key=stored_rows)
    most = min((most_keys(join.promise.resources) for join in joins_of(tree)), default=0)
    rank = {column: i for i, table in enumerate(tables) for column in table.fields}
    sources: dict[ColumnId, set[ColumnId]] = defaultdict(set)
    drops_nulls: set[tuple[ColumnId, ColumnId]] = set()
    for source, target, nulls_equal in _key_pairs(tree):
        if source in rank and rank[source] < rank.get(target, -1):
            sources[target].add(source)
            drops_nulls |= set() if nulls_equal else {(source, target)}
    planned: list[Table] = []
    for table in tables:
        transfers, reductions = [], dict[ColumnId, float]()
        for column in sorted(sources.keys() & table.fields.keys()):
            # The largest comes first, since the smaller ones have already filtered it.
            for source in sorted(sources[column], key=lambda c: (-rank[c], c)):
                smaller, domain = planned[rank[source]], transfer_domain(source, column)
                if domain is not None and _pays(smaller, table, most):
                    found = KeyTransfer(column, source, domain, (source, column) not in drops_nulls)
                    transfers.append(_from_its_origin(found, lambda x: planned[rank[x]]))
                    reductions |= _reductions_from(smaller)
                    break
        planned.append(replace(table, transfers=tuple(transfers), reductions=reductions))
    new = dict(zip(tables, planned, strict=True))
    return with_tables(tree, lambda table: new[table] if new[table].transfers else table)


def _from_its_origin(transfer: KeyTransfer, table_of: Callable[[ColumnId], Table]) -> KeyTransfer:
    """Skip a large source that only hands on another table's few keys, so it isn't read again."""
    between = table_of(transfer.source)
    is_whole = isinstance(between, Scan) and not (between.predicates or between.filtered)
    if not is_whole or [x.column for x in between.transfers] != [transfer.source]:
        return transfer
    (first,) = between.transfers
    keys, domain = (
        expected_rows(table_of(first.source)),
        transfer_domain(first.source, transfer.column),
    )
    if domain is None or keys is None or keys > _SMALL_SHARE * stored_rows(between):
        return transfer
    return replace(transfer, source=first.source, domain=domain)


def most_keys(resources: Resources) -> int:
    """Return how many keys a filter may be made of."""
    return min(_MOST_KEYS, resources.task_limit // _BYTES_PER_KEY)


def expected_rows(node: LogicalNode) -> float | None:
    """Estimate a node's rows, with the effect of the filters that reach it from other nodes."""
    if node.estimate is None:
        return None
    shares = {c: share for table in tables_of(node) for c, share in table.reductions.items()}
    inside = {column for table in tables_of(node) for column in table.fields}
    return node.estimate.rows * math.prod(s for c, s in shares.items() if c not in inside)


def stored_rows(table: Table) -> float:
    """Return a table's rows before any filter, or infinity if they are unknown."""
    return math.inf if table.stored is None else table.stored.unfiltered_rows


def _key_pairs(tree: LogicalNode) -> Iterator[tuple[ColumnId, ColumnId, bool]]:
    """Yield the source and target columns along which keys may transfer, and whether nulls match.

    A row can be dropped if its target value isn't among the source's values.
    """
    for join in joins_of(tree):
        if _checks_layout(join):
            continue
        if isinstance(join.promise.strategy, Merge) and not any(map(is_filtered, join.inputs)):
            continue  # It already leaves out what lies beyond the other side's keys.
        for side in filter(join.spec.may_prune, SIDES):
            for ours, theirs in zip(join.keys[side], join.keys[side.other], strict=True):
                targets = equal_columns(join.inputs[side], ours, filterable=True)
                for source in equal_columns(join.inputs[side.other], theirs, filterable=False):
                    yield from ((source, target, join.spec.nulls_equal) for target in targets)


def _checks_layout(join: Join) -> bool:
    """Whether the join must see every row, to check what the user claims about them."""
    return join.spec.strategy in ("aligned", "merge")


def equal_columns(node: LogicalNode, column: ColumnId, filterable: bool) -> set[ColumnId]:
    """Return the columns below a node that have the same value as this one in its rows.

    With ``filterable``, return only those by which their table may be filtered instead of the node.
    """
    found, stack = set(), [(node, {column})]
    while stack:
        node, columns = stack.pop()
        if isinstance(node, Table):
            found |= columns
        elif isinstance(node, UnaryNode):
            passed = columns & node.input.columns
            below = {
                x for x in passed if not filterable or node.commutes_with_filter(frozenset([x]))
            }
            stack.append((node.input, below))
        elif isinstance(node, Union):
            # No one input has all of a union's values, so it is the source of no filter.
            for i, own in enumerate(node.inputs if filterable else ()):
                stack.append((own, {node.sources[column][i] for column in columns}))
        elif not isinstance(node, Join):
            raise unknown_node(node)
        elif not (filterable and _checks_layout(node)):
            spec = node.spec
            if spec.how in ("inner", "semi") and isinstance(spec.match, Equi):
                pairs = zip(*node.keys, strict=True)
                columns = columns.union(*(pair for pair in pairs if not columns.isdisjoint(pair)))
            stack += [
                (node.inputs[side], below)
                for side in SIDES
                if (below := columns & node.inputs[side].columns)
                if spec.may_filter(side) or not filterable
            ]
    return found


def transfer_domain(source: ColumnId, target: ColumnId) -> Domain | None:
    """Return how the two columns compare, or None unless compiled code can do that."""
    types = arrow_type(source.dtype), arrow_type(target.dtype)
    if None in types:
        return None
    domain = domain_of(*types, names=(str(source), str(target)))
    return None if domain.form == "object" else domain


def _pays(smaller: Table, target: Table, most: int) -> bool:
    rows = expected_rows(smaller)
    if rows is None or rows > most:
        return False
    return is_filtered(smaller) or rows <= min(_SMALL_ROWS, _SMALL_SHARE * stored_rows(target))


def _reductions_from(table: Table) -> dict[ColumnId, float]:
    assert table.stored is not None
    assert table.estimate is not None
    share = table.estimate.rows / max(1.0, table.stored.unfiltered_rows)
    return {**table.reductions, min(table.fields): min(1.0, share)}
