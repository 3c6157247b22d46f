"""The node that gives one row for each group, and its totals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import pandas as pd

from djoin.plan.estimates import (
    ColumnStats,
    Estimate,
    grouped,
)
from djoin.plan.logical.base import (
    ColumnId,
    Columns,
    Exposure,
    UnaryNode,
)
from djoin.plan.scalar.expressions import Expression, columns_of

# ``first`` and ``last`` skip nulls, as pandas' do. ``first row`` and ``last row`` don't.
# ``sum of sums`` doesn't skip NaN, which is the sum of both infinities.
AggregateFunction = Literal[
    "size", "count", "sum", "mean", "var", "std", "min", "max", "any", "all",
    "first", "last", "first row", "last row", "sum of sums",
]  # fmt: skip


@dataclass(frozen=True)
class Measure:
    """One total of an aggregate. ``size`` has no input, and only ``var`` and ``std`` a ``ddof``."""

    function: AggregateFunction
    input: Expression | None
    ddof: int = 1

    @property
    def needs_order(self) -> bool:
        return self.function.startswith(("first", "last"))


@dataclass(frozen=True, eq=False)
class Aggregate(UnaryNode):
    """One row for each group of equal ``keys``, in no order. With no key, it is always one row.

    A null in one of the keys ``dropna`` makes no group. With no measures, this is a distinct.
    ``count`` is the number of partitions that Dask was promised. If it ``is_shown_sorted``, a
    result that shows its very rows has them in the order of the keys, whatever the plan.
    """

    keys: tuple[ColumnId, ...]
    measures: Mapping[ColumnId, Measure]
    dropna: Columns = frozenset()
    count: int = 1
    is_shown_sorted: bool = False

    @cached_property
    def columns(self) -> Columns:
        return frozenset([*self.keys, *self.measures])

    @cached_property
    def npartitions(self) -> int:
        return self.count

    @cached_property
    def estimate(self) -> Estimate | None:
        if (below := self.input.estimate) is None:
            return None
        found = grouped(below, self.keys)
        columns = dict(found.columns)
        for column, measure in self.measures.items():
            picked = measure.input is not None and measure.needs_order
            width = below.row_bytes(measure.input.columns) if measure.input and picked else 8
            columns[column] = ColumnStats(width or 8, found.max_rows)
        return replace(found, columns=columns)

    def reads(self, wanted: Columns) -> Iterable[ColumnId]:
        totalled = (x.input for c, x in self.measures.items() if c in wanted and x.input)
        return [*self.keys, *columns_of(totalled)]

    def commutes_with_filter(self, columns: Columns) -> bool:
        # A filter can tell 0.0 from -0.0, which are one group.
        has_floats = any(pd.api.types.is_float_dtype(column.dtype) for column in columns)
        return bool(self.keys) and columns <= set(self.keys) and not has_floats

    @property
    def is_ordered(self) -> bool:
        return False

    def exposes(self, exposure: Exposure) -> Sequence[Exposure]:
        needs_order = any(measure.needs_order for measure in self.measures.values())
        return [Exposure.ORDER if needs_order else Exposure.NONE]
