"""The steps that order rows: ``sort_values``, its ``head`` and ``tail``, and ``nlargest``.

Groups that tie come in the order of their keys, which is where pandas has them before it sorts.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from djoin.compat import operations
from djoin.compat.expr import Expr, input_of, meta_of
from djoin.frame.bridge.columns import ColumnMaker
from djoin.frame.bridge.relations import LeftToDask, Relation, Scope, Translated, View, columns_in
from djoin.frame.bridge.steps.grouping import require_key
from djoin.kernels.columns.arrays import has_unknown_categories
from djoin.plan.logical import Sort, SortKey, TopN, usual_order
from djoin.plan.scalar.functions import value_kind


def sort(expr: Expr, scope: Scope) -> Relation | None:
    if (found := operations.sort_of(expr)) is None:
        return None
    if not found.is_plain:
        raise LeftToDask("it is given a sort function, or options for one")
    below = scope.view_of(input_of(expr))
    _require_keys(below, found.labels)
    build = partial(_sort, found, operations.partitions_as_written(expr))
    if operations.ignores_index(expr):
        build = partial(_renumbered, build)
    return Relation(expr, [below], build, below.dtypes, is_sorted=True)


def _require_keys(rows: View, labels: Sequence[Any]) -> None:
    for label in labels:
        if label not in rows.columns:
            raise LeftToDask(f"its key {label} is no column")
        if has_unknown_categories(dtype := rows.columns[label].dtype):
            raise LeftToDask(f"the order of the categories of {label} is unknown")
        require_key(label, dtype)


def _sort(by: operations.SortBy, count: int, maker: ColumnMaker, rows: Translated) -> Translated:
    node, fields = maker.with_index_to_move(rows)
    keys = [
        SortKey(fields[label], not ascending, by.nulls_first)
        for label, ascending in zip(by.labels, by.ascending, strict=True)
    ]
    return Translated(Sort((node,), [*keys, *usual_order(node)], count), fields)


def _renumbered(build: Any, maker: ColumnMaker, rows: Translated) -> Translated:
    node, fields = build(maker, rows)
    return maker.with_index(Translated(node, columns_in(fields)))


def end_of_sort(expr: Expr, scope: Scope) -> Relation | None:
    """Recognise the ``head`` or ``tail`` of sorted rows, which is that of all their partitions."""
    if (found := operations.end_of(expr)) is None:
        return None
    below, (count, from_end) = scope.view_of(input_of(expr)), found
    if not below.relation.is_sorted or count < 0 or isinstance(meta_of(expr), pd.Index):
        return None
    build = partial(_top_n, (), False, count, from_end)
    return Relation(expr, [below], build, below.dtypes, is_sorted=True)


def largest(expr: Expr, scope: Scope) -> Relation | None:
    if (found := operations.largest_of(expr)) is None:
        return None
    below, (count, labels, descending) = scope.view_of(input_of(expr)), found
    labels = list(below.columns) if labels is None else labels
    _require_keys(below, labels)
    for label in labels:
        if value_kind(below.columns[label].dtype) not in ("number", "bool", "time"):
            raise LeftToDask(f"its key {label} is of {below.columns[label].dtype}")
    build = partial(_top_n, labels, descending, max(0, count), False)
    return Relation(expr, [below], build, below.dtypes, is_sorted=True)


def _top_n(
    labels: Sequence[Any],
    descending: bool,
    count: int,
    from_end: bool,
    maker: ColumnMaker,
    rows: Translated,
) -> Translated:
    node, fields = maker.with_index_to_move(rows) if labels or from_end else rows
    keys = [SortKey(fields[label], descending) for label in labels]
    return Translated(TopN((node,), [*keys, *usual_order(node)], count, from_end), fields)
