"""The ``head`` and ``tail`` of a sorted frame, which are those of all its partitions together.

Dask's own rule for them drops most of the sort's options. Where that rule doesn't apply, Dask looks
in one partition, which may have too few rows.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import DjoinExpr, Expr, Persisted
from djoin.compat.operations import is_split
from djoin.compat.tasks import Task, TaskRef

with private_imports():
    from dask.dataframe.core import _concat
    from dask.dataframe.dask_expr import _expr as operations
    from dask.dataframe.dask_expr import _shuffle as sorts
    from dask.dataframe.dask_expr._cumulative import CumulativeAggregations

require_attributes(sorts.SortValues, "sort_function_kwargs")

_SORTS = (sorts.BaseSetIndexSortValues, sorts.SortValuesBlockwise, sorts.SortIndexBlockwise)
_KEEPING_ORDER = (
    operations.Blockwise,
    operations.MapOverlap,
    operations.MaybeAlignPartitions,
    CumulativeAggregations,
)
_FAN_IN = 8

Candidates = tuple[Any, int]  # The rows that may be in the result, and how many they are out of.


@dataclass(frozen=True)
class Limit:
    """The first or last ``count`` rows, in the order that ``sort`` gives or else as they come."""

    count: int
    from_end: bool
    sort: Callable[..., Any] | None = None
    options: Mapping[str, Any] | None = None

    def of_partition(self, rows: Any) -> Candidates:
        return self._best(rows), len(rows)

    def merge(self, *parts: Candidates) -> Candidates:
        return self._best(_stacked([rows for rows, _ in parts])), sum(total for _, total in parts)

    def finish(self, candidates: Candidates) -> Any:
        rows, total = candidates
        rows = rows.tail(self.count) if self.from_end else rows.head(self.count)
        if self.from_end and (self.options or {}).get("ignore_index"):
            return rows.set_axis(pd.RangeIndex(total - len(rows), total))
        return rows

    def _best(self, rows: Any) -> Any:
        if self.sort:
            rows = self.sort(rows, **(self.options or {}))
        # A negative count means all but that many, so any row may be needed.
        kept = len(rows) if self.count < 0 else min(self.count, len(rows))
        start = len(rows) - kept if self.from_end else 0
        return rows.take(np.arange(start, start + kept))  # A slice would keep the rest in memory.


def _stacked(parts: list[Any]) -> Any:
    """Concatenate some rows. Categories that were sorted in each part stay sorted."""
    rows = _concat(parts)
    for label in rows.select_dtypes("category") if rows.ndim == 2 else ():
        found = [part[label].cat.categories for part in parts if len(part)]
        if found and all(categories.is_monotonic_increasing for categories in found):
            categories = rows[label].cat.categories.sort_values()
            rows = rows.copy(deep=False)
            rows[label] = rows[label].cat.reorder_categories(categories)
    return rows


class TopNExpr(DjoinExpr, operands=["frame", "limit"]):
    """One partition of a frame's first or last rows. Each task passes on only that many."""

    limit: Limit

    def output_meta(self) -> Any:
        return self.frame._meta.copy()

    def output_name(self, token: str) -> str:
        return f"top-n-{token}"

    def output_count(self) -> int:
        return 1

    def output_divisions(self) -> tuple[Any, ...] | None:
        return None if self.limit.sort else (self.frame.divisions[0], self.frame.divisions[-1])

    def with_columns(self, wanted: list[Any]) -> TopNExpr | None:
        if self.limit.sort is not pd.DataFrame.sort_values or not self.limit.options:
            return None  # A user's function may read any column.
        labels = [x for x in self.columns if x in wanted or x in self.limit.options["by"]]
        return None if labels == self.columns else TopNExpr(self.frame[labels], self.limit)

    def build_tasks(self, token: str) -> dict[Any, Task]:
        tasks: dict[Any, Task] = {}

        def add(func: Callable[..., Any], *inputs: Any) -> tuple[str, int]:
            key = f"top-n-candidates-{token}", len(tasks)
            tasks[key] = Task(key, func, *map(TaskRef, inputs))
            return key

        keys = [add(self.limit.of_partition, key) for key in self.frame.__dask_keys__()]
        while len(keys) > 1:
            groups = [keys[i : i + _FAN_IN] for i in range(0, len(keys), _FAN_IN)]
            keys = [add(self.limit.merge, *group) for group in groups]
        return tasks | {(self._name, 0): Task((self._name, 0), self.limit.finish, TaskRef(keys[0]))}


def without_sorting(end: Expr) -> Expr | None:
    """Return the ``head`` or ``tail`` of a sort as a step that moves only those rows."""
    if type(end) not in (operations.Head, operations.Tail):
        return None
    step, limit = end.frame, _limit_of(end)
    # Ties keep their order, so that the columns of two such steps are of the same rows.
    stable = {"kind": "stable"}
    if type(step) is sorts.SortValues:
        sort, options = step.operand("sort_function"), step.sort_function_kwargs
        if sort is None:
            sort, options = pd.DataFrame.sort_values, stable | options
        return TopNExpr(step.frame, replace(limit, sort=sort, options=options))
    if type(step) is sorts.SetIndex and not (isinstance(step._other, Expr) or step.append):
        limit = replace(
            limit, sort=pd.DataFrame.sort_values, options=stable | {"by": [step._other]}
        )
        return sorts.SetIndexBlockwise(TopNExpr(step.frame, limit), step._other, step.drop, None)
    return None


def from_all_partitions(end: Expr) -> Expr | None:
    """Return a ``head`` or ``tail`` that reads every partition, if Dask's would come up short."""
    if has_one_head(end.frame) and not isinstance(end._meta, pd.Index):
        return TopNExpr(end.frame, _limit_of(end))
    return None


def has_one_head(frame: Expr) -> bool:
    """Whether a frame is sorted, or has groups that the user didn't ask to have spread."""
    source = _source_of_order(frame)
    if isinstance(source, Persisted | DjoinExpr):
        return bool(source.has_one_head)
    return isinstance(source, _SORTS) or is_split(source)


def _source_of_order(step: Expr) -> Expr:
    """Return the nearest step that may have put the rows in another order."""
    while isinstance(step, _KEEPING_ORDER) and not isinstance(step, _SORTS):
        inputs = step.exprs if isinstance(step, operations.Fused) else step.dependencies()
        inputs = [x for x in inputs if not isinstance(x, operations._DelayedExpr) and x.ndim]
        if not inputs or isinstance(step, operations.MapPartitions):
            break
        step = inputs[0]
    return step


def _limit_of(end: Expr) -> Limit:
    return Limit(end.n, from_end=isinstance(end, operations.Tail))
