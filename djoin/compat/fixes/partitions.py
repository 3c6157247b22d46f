"""Corrections to how Dask puts partitions together, and to what it knows of their files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from djoin.compat import private_imports
from djoin.compat.expr import Expr, SourceExpr, breadth_first

with private_imports():
    from dask.dataframe.dask_expr.io.parquet import ReadParquet

_EXACT_IN_FLOAT = 2**53


def with_exact_concat(layer: Callable[[Expr], Any], step: Expr) -> dict[Any, Any]:
    """Return the tasks that concatenate neighbouring partitions, with no integer rounded."""
    return {key: (partial(_exactly, task[0]), *task[1:]) for key, task in layer(step).items()}


def _exactly(concat: Callable[[Sequence[Any]], Any], parts: Sequence[Any]) -> Any:
    whole = concat(parts)
    if isinstance(whole, pd.Series) and _may_be_rounded(whole.dtype):
        return _in_place_of(whole, parts)
    if isinstance(whole, pd.DataFrame) and all(x.columns.equals(whole.columns) for x in parts):
        floats = {i for i, dtype in enumerate(whole.dtypes) if _may_be_rounded(dtype)}
        dtypes = [part.dtypes.tolist() for part in parts] if floats else []
        for i in (i for i in floats if any(own[i].kind in "iu" for own in dtypes)):
            whole.isetitem(i, _in_place_of(whole.iloc[:, i], [x.iloc[:, i] for x in parts]))
    return whole


def _may_be_rounded(dtype: Any) -> bool:
    return dtype in (np.float64, pd.Float64Dtype())


def _in_place_of(floats: pd.Series, parts: Sequence[pd.Series]) -> pd.Series:
    """Return a concatenated column as nullable integers, if some of its parts need those."""
    integers = (x.dropna() for x in parts if x.dtype.kind in "iu")
    large = [x for x in integers if not x.between(-_EXACT_IN_FLOAT, _EXACT_IN_FLOAT).all()]
    if large:
        dtype = "UInt64" if large[0].dtype.kind == "u" else "Int64"
        with suppress(TypeError):  # Another part has fractions.
            return pd.concat([x.astype(dtype) for x in parts]).set_axis(floats.index)
    return floats


def with_our_reads(find: Callable[..., Iterator[Any]], root: Expr, kind: Any) -> Iterator[Any]:
    """Give the steps of a kind. Among Parquet reads, give a stand-in for each file of djoin's."""
    yield from find(root, kind)
    for step in breadth_first(root) if kind is ReadParquet else ():
        if isinstance(step, SourceExpr):
            yield from (SimpleNamespace(path=location) for location in step.locations())
