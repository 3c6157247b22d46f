"""A table as the other input of a bag's join: a bag with a dict for each of its rows."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dask
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.sizeof import sizeof

from djoin.bag.inputs import TableRecords
from djoin.compat.expr import frame_of, meta_of
from djoin.frame.expr.inputs import as_expr
from djoin.frame.expr.statistics import analyze
from djoin.kernels.columns.arrays import from_pandas, is_arrow
from djoin.storage.tables.formats import kind_of_object

_ROWS_AT_ONCE = 10_000
_DICT_BYTES, _VALUE_BYTES = 150, 70  # What Python adds to a row, and to each of its values.


def is_table(data: Any) -> bool:
    """Return whether an input is a table. A list, a dict or a pandas Series holds records."""
    has_rows = hasattr(type(data), "columns") or hasattr(type(data), "schema")
    is_frame = isinstance(data, str | os.PathLike | pd.DataFrame | dd.DataFrame | dd.Series)
    is_stream = has_rows and hasattr(type(data), "__arrow_c_stream__")
    return is_frame or is_stream or bool(kind_of_object(data))


def records_of(table: Any, owner: str) -> TableRecords:
    """Return a table's rows. The levels of its index that have names are columns too."""
    expr = as_expr(table, owner)
    meta = meta_of(expr)
    labels = [*_named_levels(meta), *meta.columns]
    stats = analyze(expr, (), list(meta.columns)).stats
    overhead = stats.rows * (_DICT_BYTES + _VALUE_BYTES * len(labels))
    growth = 1 + overhead / max(1, stats.nbytes or 0)
    nbytes, bound = (size and round(size * growth) for size in (stats.nbytes, stats.bound))
    parts = map(dask.delayed(_Dicts), frame_of(expr).to_delayed())
    stats = replace(stats, nbytes=nbytes, bound=bound, rows=0, largest_bytes=0)
    return TableRecords(dask.bag.from_delayed(list(parts)), labels, stats)


def _named_levels(frame: pd.DataFrame) -> list[Any]:
    return [name for name in frame.index.names if name is not None and name not in frame.columns]


class _Dicts(Sequence[Any]):
    """A partition's rows, which become dicts only as they are read, since those are far larger."""

    def __init__(self, part: pd.DataFrame) -> None:
        self._part = part.reset_index(_named_levels(part)) if _named_levels(part) else part

    def __len__(self) -> int:
        return len(self._part)

    def __getitem__(self, at: Any) -> Any:
        is_slice = isinstance(at, slice)
        rows = list(_Dicts(self._part.iloc[at if is_slice else [at]]))
        return rows if is_slice else rows[0]

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        labels = list(self._part.columns)
        for start in range(0, len(self), _ROWS_AT_ONCE):
            rows = self._part.iloc[start : start + _ROWS_AT_ONCE]
            for values in zip(*(_values(column) for _, column in rows.items()), strict=True):
                yield dict(zip(labels, values, strict=True))

    def __sizeof__(self) -> int:
        return int(sizeof(self._part))


def _values(series: pd.Series) -> list[Any]:
    column = from_pandas(series)
    values: list[Any] = column.to_pylist() if is_arrow(column) else series.tolist()
    for row in np.flatnonzero(series.isna()).tolist():
        values[row] = None
    return values
