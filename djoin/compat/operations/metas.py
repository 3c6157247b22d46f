"""The metas of Dask's commonest steps, worked out from their inputs' dtypes.

A *meta* is the empty pandas object that gives a frame's dtypes. Dask finds a step's by running it,
in a ``groupby`` three times over made-up rows, which can take longer than a small query does. Each
function here gives the meta that Dask would, and asks Dask about anything unusual.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from djoin.compat import private_imports
from djoin.compat.expr import Expr

with private_imports():
    from dask.dataframe.dask_expr import _groupby

ByDask = Callable[[Expr], Any]

ONE_TOTAL = {getattr(_groupby, x.title()): x for x in ("count", "sum", "min", "max")}
_DTYPES = "_djoin_dtypes"
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_NULLABLE_NUMBERS = (pd.arrays.IntegerArray, pd.arrays.FloatingArray)


def empty_frame(labels: pd.Index, dtypes: Sequence[Any], levels: list[pd.Index]) -> pd.DataFrame:
    """Return a frame with no rows, in time that grows only as the number of its columns."""
    positions: dict[Any, list[int]] = {}
    blocks, made = [], dict[int, Any]()  # Most columns share a few dtype objects.
    for i, dtype in enumerate(dtypes):
        if isinstance(dtype, np.dtype):
            positions.setdefault(dtype, []).append(i)
        else:
            if id(dtype) not in made:
                made[id(dtype)] = no_values(dtype)
            blocks.append((made[id(dtype)], np.array([i])))
    blocks += [(np.empty((len(at), 0), dtype), np.array(at)) for dtype, at in positions.items()]
    frame = create_dataframe_from_blocks(blocks, _index_of(levels), labels)
    vars(frame)[_DTYPES] = dict(zip(labels.tolist(), dtypes, strict=True))
    return frame


def dtypes_by_label(meta: pd.DataFrame) -> Mapping[Any, Any]:
    """Return the dtype of each label of a meta, in their order."""
    # Planning asks hundreds of times. A meta never changes, and pandas doesn't copy this attribute.
    found: dict[Any, Any] | None = vars(meta).get(_DTYPES)
    if found is None:
        found = dict(zip(meta.columns.tolist(), meta.dtypes.tolist(), strict=True))
        vars(meta)[_DTYPES] = found
    return found


def has_unique_labels(meta: pd.DataFrame) -> bool:
    """Return whether no label of a meta repeats, without the hash table that pandas would build."""
    return bool(len(dtypes_by_label(meta)) == meta.shape[1])


def no_values(dtype: Any) -> Any:
    """Return an empty array of a dtype."""
    if isinstance(dtype, np.dtype):
        return np.empty(0, dtype)
    if isinstance(dtype, pd.ArrowDtype):  # Arrow can't build every nested type from a list.
        return pd.arrays.ArrowExtensionArray(pa.nulls(0, dtype.pyarrow_dtype))
    return _no_plain_values(dtype) if _is_plain(dtype) else pd.array([], dtype)


@cache
def _no_plain_values(dtype: Any) -> Any:
    return pd.array([], dtype)


def _index_of(levels: list[pd.Index]) -> pd.Index:
    if len(levels) == 1:
        return levels[0]
    if any(isinstance(x, pd.CategoricalIndex) or x.dtype == object for x in levels):
        return pd.MultiIndex.from_arrays(levels)
    codes, names = [np.empty(0, np.int8)] * len(levels), [x.name for x in levels]
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)


def of_selection(by_dask: ByDask, step: Expr) -> Any:
    """Return the meta of ``frame[labels]``."""
    meta, wanted = step.operands[0]._meta, step.operands[1]
    if type(meta) is pd.DataFrame and type(wanted) is str:
        return meta[wanted]
    if type(meta) is pd.DataFrame and type(wanted) is list and wanted:
        positions = {label: i for i, label in enumerate(meta.columns.tolist())}
        if len(positions) == meta.shape[1] and all(_is_among(x, positions) for x in wanted):
            return meta.take([positions[label] for label in wanted], axis=1)
    return by_dask(step)


def _is_among(label: Any, labels: Mapping[Any, Any]) -> bool:
    parts = label if type(label) is tuple else (label,)
    return all(type(part) is str for part in parts) and label in labels


def of_assignment(by_dask: ByDask, step: Expr) -> Any:
    """Return the meta of an ``assign``. Dask would rebuild each text column, to free its rows."""
    meta = step.operation(*(x._meta if isinstance(x, Expr) else x for x in step.operands))
    return by_dask(step) if len(meta) else meta


def of_groupby(by_dask: ByDask, step: Expr) -> Any:
    """Return the meta of a ``groupby``'s counts, sums, means and extremes."""
    meta = step.frame._meta
    if type(meta) is not pd.DataFrame or meta.columns.dtype != "str" or meta.columns.name:
        return by_dask(step)
    dtypes, totals = dtypes_by_label(meta), _totals_of(step) if has_unique_labels(meta) else []
    used = [*step.by, *(label for _, _, label in totals)]
    if not (totals and all(_is_among(x, dtypes) and _is_plain(dtypes[x]) for x in used)):
        return by_dask(step)
    results = [_total_dtype(function, dtypes[label]) for _, function, label in totals]
    labels = [label for label, _, _ in totals]
    if any(x is None for x in results) or len({*labels, *step.by}) < len(used):
        return by_dask(step)
    levels = [pd.Index(no_values(dtypes[key]), name=key, copy=False) for key in step.by]
    if type(step._slice) is str:
        return pd.Series(no_values(results[0]), _index_of(levels), name=labels[0], copy=False)
    return empty_frame(pd.Index(labels), results, levels)


def _totals_of(step: Expr) -> list[tuple[Any, Any, Any]]:
    """Return the label, the function and the input of each total, or none for an unusual step."""
    if type(step) is _groupby.GroupbyAggregation:
        return list(step.spec) if isinstance(step.arg, dict) and step._slice is None else []
    options = [step.operand(name) or {} for name in ("chunk_kwargs", "aggregate_kwargs")]
    if type(step) not in ONE_TOTAL or any(x not in ({}, {"numeric_only": False}) for x in options):
        return []
    labels = step._slice if type(step._slice) is list else [step._slice]
    return [(label, ONE_TOTAL[type(step)], label) for label in labels]


def _is_plain(dtype: Any) -> bool:
    """Whether a dtype is of numbers, dates, times with no zone, or pandas' default text."""
    if isinstance(dtype, pd.ArrowDtype):
        return bool(
            pa.types.is_decimal128(dtype.pyarrow_dtype) or dtype.pyarrow_dtype == pa.date32()
        )
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iuM" or dtype == _FLOAT64
    if isinstance(dtype, pd.StringDtype):
        return dtype.na_value is not pd.NA
    return dtype.construct_array_type() in _NULLABLE_NUMBERS and dtype != "Float32"


def _total_dtype(function: Any, dtype: Any) -> Any:
    """Return the dtype of a total of a plain dtype, or None if Dask must say."""
    if isinstance(dtype, pd.ArrowDtype):
        is_sum = function == "sum" and pa.types.is_decimal(dtype.pyarrow_dtype)
        return pd.ArrowDtype(pa.decimal128(38, dtype.pyarrow_dtype.scale)) if is_sum else None
    is_number = dtype.kind in "iuf"
    is_nullable = is_number and not isinstance(dtype, np.dtype)
    match function:
        case "count" | "size":
            return pd.Int64Dtype() if is_nullable else _INT64
        case "mean" if is_number:
            return pd.Float64Dtype() if is_nullable else _FLOAT64
        case "sum" | "min" | "max" if is_number:
            return dtype
    return None
