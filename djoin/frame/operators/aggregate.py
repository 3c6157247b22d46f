"""A ``groupby`` that is fused into a pipeline's tasks.

Each task makes a *partial aggregate*: a batch with a row for each group that it saw, of the keys
and then the running *states*, such as a sum and a count. A tree of tasks merges those, and the last
turns them into the totals. ``GroupedResult`` gives those as
the pandas object that Dask's own ``groupby`` would.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from djoin.frame.exec.rows import Origin, Rows
from djoin.frame.operators.base import listed
from djoin.kernels.aggregate.groups import Codes, Groups, codes_of, groups_by_values, groups_of
from djoin.kernels.aggregate.reductions import (
    group_counts,
    group_extremes,
    group_sizes,
    group_sums,
)
from djoin.kernels.columns.arrays import Column, Dtype, contiguous, to_pandas
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection, gather_numbers
from djoin.kernels.keys.normalized_keys import null_mask
from djoin.observe.metrics import StageMetrics
from djoin.plan.logical import ColumnId, Measure
from djoin.plan.scalar.expressions import ColumnRef, Expression

_State = Literal["sum", "float sum", "count", "size", "min", "max"]


def _states_of(measure: Measure) -> list[tuple[_State, Expression | None]]:
    names: list[_State] = (
        ["float sum", "count"] if measure.function == "mean" else [measure.function]
    )
    return [(name, measure.input) for name in names]


@dataclass(frozen=True)
class Aggregator:
    """The ``Reducer`` of an aggregate, whose ``columns`` are those of the keys and the measures."""

    stage: ClassVar[str] = "aggregate"

    columns: Sequence[ColumnId]
    keys: Sequence[Expression]
    measures: Sequence[Measure]
    dropna: bool

    def titles(self) -> tuple[str, str]:
        measures = ", ".join(f"{x.function}({x.input or ''})" for x in self.measures)
        # An assigned key has its label. The text of any other expression may hold a literal.
        named = [getattr(key, "label", None) or listed(key.columns) for key in self.keys]
        return f"group by {', '.join(map(str, self.keys))}: {measures}", f"group by {listed(named)}"

    @cached_property
    def _states(self) -> list[tuple[_State, Expression | None]]:
        return list(dict.fromkeys(state for x in self.measures for state in _states_of(x)))

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        partial: Batch | None = None
        for rows in blocks:
            groups = groups_of(self._key_codes(rows), len(rows))
            firsts = rows.take(RowSelection(groups.first_rows))
            inputs = {x: rows.values(x) for x in {x for _, x in self._states if x is not None}}
            states = [_reduce(name, x and inputs[x], groups) for name, x in self._states]
            block = Batch([*map(firsts.values, self.keys), *states], len(firsts))
            partial = block if partial is None else self.merge([partial, block])
        assert partial is not None
        return partial

    def _key_codes(self, rows: Rows) -> Iterator[Codes]:
        """Give codes that are equal only where the keys are. The merge unites what they split."""
        by_build_side: dict[Origin, list[ColumnId]] = {}
        for key in self.keys:
            origin = rows.origin_of(key.column) if isinstance(key, ColumnRef) else None
            if isinstance(key, ColumnRef) and origin and origin.build:
                by_build_side.setdefault(origin, []).append(key.column)
            elif isinstance(key, ColumnRef) and (coded := rows.coded(key.column)):
                yield Codes(coded.positions.numbers + 1, len(coded.values) + 1)
            else:
                yield codes_of(rows.values(key))
        for origin, columns in by_build_side.items():
            yield _build_side_codes(origin, columns, len(rows))

    def merge(self, partials: Sequence[Batch]) -> Batch:
        batch, width = Batch.concat(partials), len(self.keys)
        groups = groups_by_values(batch.columns[:width], len(batch))
        states = [
            _reduce("sum" if name in ("count", "size") else name, column, groups)
            for (name, _), column in zip(self._states, batch.columns[width:], strict=True)
        ]
        keys = batch.first_columns(width).take(groups.first_rows)
        return Batch([*keys.columns, *states], len(keys))

    def finish(self, merged: Batch) -> Batch:
        width = len(self.keys)
        nulls = [null_mask(contiguous(column)) for column in merged.columns[:width]]
        if self.dropna and any(mask is not None for mask in nulls):
            dropped = np.logical_or.reduce([mask for mask in nulls if mask is not None])
            merged = merged.take(np.flatnonzero(~dropped))
        states = dict(zip(self._states, merged.columns[width:], strict=True))
        totals = [_total(x, [states[state] for state in _states_of(x)]) for x in self.measures]
        return Batch([*merged.columns[:width], *totals], len(merged))


@dataclass(frozen=True)
class GroupedResult:
    """The step from an aggregate's batch to a pandas object like ``meta``, indexed by the keys."""

    meta: Any
    key_dtypes: Sequence[Dtype]
    sort: bool

    def of(self, index: int, batch: Batch) -> Any:
        width, is_series = len(self.key_dtypes), isinstance(self.meta, pd.Series)
        dtypes = [self.meta.dtype] if is_series else self.meta.dtypes
        arrays = list(map(_as_pandas, batch.columns[width:], dtypes))
        keys = self._index(batch.columns[:width])
        if is_series:
            result = pd.Series(arrays[0], keys, name=self.meta.name, copy=False)
        else:
            result = pd.DataFrame(dict(enumerate(arrays)), keys, copy=False)
            result.columns = self.meta.columns
        return result.sort_index() if self.sort else result

    def _index(self, keys: Sequence[Column]) -> pd.Index:
        names: Sequence[Hashable] = self.meta.index.names
        arrays = list(map(to_pandas, keys, self.key_dtypes))
        if len(arrays) == 1:
            return pd.Index(arrays[0], name=names[0], copy=False)
        # ``from_arrays`` would sort each level, which pandas' own groupby does only when asked.
        codes, levels = zip(*(pd.factorize(a, sort=self.sort) for a in arrays), strict=True)
        return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)


def _build_side_codes(origin: Origin, columns: Sequence[ColumnId], length: int) -> Codes:
    """Return codes for a build side's columns, without gathering them."""
    assert origin.build is not None
    assert origin.selection is not None
    rows = origin.selection.numbers
    if 8 * length < origin.length:  # Too few rows to repay grouping the whole build side.
        return Codes(rows + 1, origin.length + 1)

    def group(_: Batch) -> Codes:
        found = groups_of((codes_of(origin.columns[column]) for column in columns), origin.length)
        return Codes(np.append(len(found.first_rows), found.ids), len(found.first_rows) + 1)

    codes = origin.build.index(group, variant=tuple(columns))
    return Codes(gather_numbers(codes.values, rows + 1), codes.limit)


def _reduce(state: _State, column: Column, groups: Groups) -> Column:
    ids, count = groups.ids, len(groups.first_rows)
    match state:
        case "size":
            return group_sizes(ids, count)
        case "count":
            return group_counts(column, ids, count)
        case "sum" | "float sum":
            return group_sums(column, ids, count, as_floats=state == "float sum")
        case "min" | "max":
            return group_extremes(column, ids, count, highest=state == "max")


def _total(measure: Measure, states: Sequence[Column]) -> Column:
    if measure.function == "mean":
        return pc.divide(states[0], pc.if_else(pc.equal(states[1], 0), None, states[1]))
    return states[0]


def _as_pandas(column: Column, dtype: Dtype) -> Any:
    if getattr(dtype, "itemsize", 8) == 4 and pa.types.is_float64(column.type):
        column = column.cast(pa.float32(), safe=False)
    try:
        return to_pandas(column, dtype)
    except ValueError:  # A sum that a narrow integer can't hold stays wide, as in pandas.
        wide = column.type.to_pandas_dtype()
        return to_pandas(
            column, np.dtype(wide) if isinstance(dtype, np.dtype) else pd.array(wide([0])).dtype
        )
