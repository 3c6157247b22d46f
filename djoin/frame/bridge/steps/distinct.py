"""``drop_duplicates`` and ``unique``, as an aggregate that keeps one row of each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from djoin.compat import operations
from djoin.compat.expr import Expr, input_of, meta_of
from djoin.frame.bridge.columns import ColumnMaker
from djoin.frame.bridge.relations import (
    Hidden,
    LeftToDask,
    Relation,
    Scope,
    Translated,
    View,
    column_dtypes,
    columns_in,
    labels_of,
)
from djoin.frame.bridge.steps.grouping import aggregated, in_usual_order, require_key, rows_to_group
from djoin.plan.logical import Measure, Sort, SortKey
from djoin.plan.spec import Field

_POSITION = Hidden("the rows' order")


def distinct(expr: Expr, scope: Scope) -> Relation | None:
    if (found := operations.distinct_of(expr)) is None:
        return None
    (subset, keep), frame = found, input_of(expr)
    if isinstance(meta_of(frame), pd.Index):
        raise LeftToDask("it is of an index")
    if keep not in ("first", "last"):
        raise LeftToDask(f"it is given keep={keep!r}")
    rows, _ = rows_to_group(frame, scope)
    dtypes = rows.dtypes if isinstance(rows, View) else column_dtypes(frame)
    keys = labels_of(frame) if subset is None else subset
    if not keys:
        raise LeftToDask("it compares no column")
    for key in keys:
        require_key(key, dtypes[key])
    is_sorted = isinstance(rows, View) and rows.relation.is_sorted
    count = operations.partitions_as_written(expr)
    # Dask keeps the rows' order only in one partition, and a second pass isn't worth it otherwise.
    keeps_order = is_sorted or count == 1
    function: Literal["first row", "last row"] = "first row" if keep == "first" else "last row"
    step = _Distinct(keys, function, operations.keeps_index(expr), keeps_order, count)
    return Relation(expr, [rows], step.build, dtypes, is_sorted=is_sorted)


@dataclass(frozen=True)
class _Distinct:
    keys: Sequence[Field]
    function: Literal["first row", "last row"]
    keeps_index: bool
    keeps_order: bool
    count: int

    def build(self, maker: ColumnMaker, rows: Translated) -> Translated:
        if self.keeps_index:
            rows = maker.with_index_to_move(rows)
        else:
            rows = Translated(rows.node, columns_in(rows.fields))
        rows, own = in_usual_order(rows), list(rows.fields)
        if keeps_order := self.keeps_order and rows.node.is_ordered:
            rows = maker.numbered(rows, _POSITION, across_partitions=True)
        carried = {
            field: (Measure(self.function, value), value.dtype)
            for field, value in rows.fields.items()
            if field not in self.keys
        }
        node, fields = aggregated(maker, rows, self.keys, carried, count=self.count)
        node = Sort((node,), [SortKey(fields[_POSITION])], self.count) if keeps_order else node
        return Translated(node, {field: fields[field] for field in own})
