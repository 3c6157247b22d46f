"""The steps that total rows: ``groupby``, ``value_counts``, and a total with no key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, cast, get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.compat import operations
from djoin.compat.expr import Expr, input_of, meta_of
from djoin.compat.row_operations import example_values
from djoin.frame.bridge.columns import ColumnMaker
from djoin.frame.bridge.relations import (
    Hidden,
    LeftToDask,
    Relation,
    Scope,
    Translated,
    View,
    column_dtypes,
    labels_of,
)
from djoin.frame.bridge.steps.grouping import (
    aggregated,
    has_nan_values,
    in_usual_order,
    measure_of,
    require_key,
    rows_to_group,
)
from djoin.kernels.columns.arrays import Dtype, arrow_type
from djoin.kernels.exact.decimals import MOST_DIGITS, is_short_decimal
from djoin.plan.logical import AggregateFunction, Measure, Sort, SortKey
from djoin.plan.scalar.functions import value_kind
from djoin.plan.spec import Field, Level
from djoin.storage.source import dtypes_of

_INT64 = np.dtype(np.int64)
_SIZE = Measure("size", None)
_NUMERIC = ("number", "bool")


@dataclass(frozen=True)
class _Total:
    """One column of a result. Its measure still lacks its input, which is ``field``."""

    measure: Measure
    field: Field
    dtype: Dtype


@dataclass(frozen=True)
class _Totals:
    """The plan of some totals, whose index is their keys.

    With a field ``distinct``, each of its values counts once in a group. ``order`` has the fields
    of the result to sort by, and whether each descends.
    """

    keys: Sequence[Field]
    totals: Mapping[Any, _Total]
    dropna: Sequence[Field] = ()
    count: int = 1
    distinct: Sequence[Field] = ()
    order: Sequence[tuple[Field, bool]] = ()

    def relation(
        self, expr: Expr, rows: Any, reshape: Callable[[Any], Any] | None = None
    ) -> Relation:
        dtypes = {label: total.dtype for label, total in self.totals.items()}
        is_sorted = bool(self.order)
        return Relation(expr, [rows], self.build, dtypes, is_sorted=is_sorted, reshape=reshape)

    def build(self, maker: ColumnMaker, rows: Translated) -> Translated:
        if any(isinstance(key, Level) for key in self.keys):
            rows = maker.with_index(rows)
        rows = in_usual_order(rows)
        if self.distinct:
            rows = aggregated(maker, rows, [*self.keys, *self.distinct], {}, self.dropna)
        own = {label: Hidden(str(label), -1 - i) for i, label in enumerate(self.totals)}
        measures: dict[Field, tuple[Measure, Dtype]] = {
            own[label]: (measure_of(x.measure, rows, x.field), x.dtype)
            for label, x in self.totals.items()
        }
        is_one = self.count == 1
        node, found = aggregated(maker, rows, self.keys, measures, self.dropna, self.count, is_one)
        fields = {label: found[hidden] for label, hidden in own.items()}
        fields |= {Level(i): found[key] for i, key in enumerate(self.keys)}
        order = [SortKey(fields[field], descending) for field, descending in self.order]
        return Translated(Sort((node,), order, self.count) if order else node, fields)


def groupby(expr: Expr, scope: Scope) -> Relation | None:
    if (found := operations.groupby_of(expr)) is None:
        return None
    if unknown := found.options.keys() - {"ddof"}:
        raise LeftToDask(f"it is given {min(unknown)}=")
    series = [key for key in found.keys if isinstance(key, Expr)]
    rows, fields = rows_to_group(found.frame, scope, series)
    dtypes = dtypes_of(meta_of(found.frame)) | _dtypes_in(rows)
    own = iter(fields)
    keys = [next(own) if isinstance(x, Expr) else _key_field(found.frame, x) for x in found.keys]
    for key in keys:
        require_key(key, dtypes[key])
        if not found.observed and value_kind(dtypes[key]) == "category":
            raise LeftToDask("observed=False asks for the groups that have no rows")
    measures = found.measures
    if found.frame.ndim == 1:
        measures = [(function, labels_of(found.frame)[0]) for function, _ in measures]
    labels, results = labels_of(expr), list(column_dtypes(expr).values())
    dropna, distinct = list(keys) if found.dropna else [], []
    if measures and measures[0][0] in ("nunique", "value_counts"):
        ((function, label),) = measures
        require_key(label, dtypes[label])
        if function == "nunique":
            measures, distinct = [("count", label)], [label]
        elif value_kind(dtypes[label]) == "category":
            raise LeftToDask("it also counts the categories that have no rows")
        else:
            measures, keys, dropna = [("size", label)], [*keys, label], [*dropna, label]
    if len(keys) != meta_of(expr).index.nlevels or len(measures) != len(labels):
        raise LeftToDask("its result has other levels or columns than its keys and totals")
    totals = {
        label: _total(function, field, dtypes.get(field), found.options, result)
        for label, (function, field), result in zip(labels, measures, results, strict=True)
    }
    order = [(Level(i), False) for i in range(len(found.keys) if found.sort else 0)]
    if found.sort and len(keys) > len(found.keys):
        order.append((labels[0], True))
    count = operations.partitions_as_written(expr)
    return _Totals(keys, totals, dropna, count, distinct, order).relation(expr, rows)


def _dtypes_in(rows: Any) -> dict[Field, Dtype]:
    return rows.dtypes if isinstance(rows, View) else column_dtypes(rows.frame)


def _key_field(frame: Expr, key: Field) -> Field:
    if pd.api.types.is_hashable(key):
        if frame.ndim == 2 and key in labels_of(frame):
            return key
        if key is not None and key in (names := list(meta_of(frame).index.names)):
            return Level(names.index(key))
    raise LeftToDask(f"it groups by a {type(key).__name__}")


def _total(
    function: Any, field: Field, dtype: Dtype, options: Mapping[str, Any], by_dask: Dtype
) -> _Total:
    """Return a total of a field. Raise unless compiled code gives what pandas does."""
    if function == "size":
        return _Total(_SIZE, field, by_dask)
    if not (isinstance(function, str) and function in get_args(AggregateFunction)):
        raise LeftToDask(f"it takes the total {getattr(function, '__name__', function)}")
    if dtype is None or not _is_compiled(function, dtype):
        raise LeftToDask(f"it takes the {function} of {field}, which is of {dtype}")
    measure = Measure(cast(AggregateFunction, function), None, options.get("ddof", 1))
    return _Total(measure, field, by_dask if function == "count" else _dtype_of(function, dtype))


def _is_compiled(function: str, dtype: Dtype) -> bool:
    kind, type_ = value_kind(dtype), arrow_type(dtype)
    if has_nan_values(dtype):
        return False
    if function in ("count", "first", "last"):
        return kind != "other" or (function == "count" and type_ is None)
    if function in ("min", "max"):
        return kind not in ("other", "category")
    if function in ("any", "all"):
        return kind == "bool"
    is_number = kind in _NUMERIC or (kind == "arrow" and pa.types.is_integer(type_))
    is_number = is_number or is_short_decimal(type_)
    return is_number or (function == "sum" and kind == "time" and dtype.kind == "m")


@lru_cache(maxsize=256, typed=True)
def _dtype_of(function: str, dtype: Dtype) -> Dtype:
    if function in ("first", "last", "min", "max"):
        return dtype
    if function == "sum" and is_short_decimal(arrow_type(dtype)):
        return pd.ArrowDtype(pa.decimal128(MOST_DIGITS, dtype.pyarrow_dtype.scale))
    return example_values(dtype).groupby([0, 0]).agg(function).dtype


def value_counts(expr: Expr, scope: Scope) -> Relation | None:
    if (options := operations.value_counts_of(expr)) is None:
        return None
    if options["normalize"]:
        raise LeftToDask("it is given normalize=True")
    series = _series(input_of(expr))
    (key,), (label,) = labels_of(series), labels_of(expr)
    if value_kind(dtype := meta_of(series).dtype) == "category":
        raise LeftToDask("it also counts the categories that have no rows")
    require_key(key, dtype)
    return _Totals(
        [key],
        {label: _Total(_SIZE, key, pd.Series(dtype=dtype).value_counts().dtype)},
        dropna=[key] if options["dropna"] else [],
        count=operations.partitions_as_written(expr),
        order=[] if options["sort"] is False else [(label, not options["ascending"])],
    ).relation(expr, rows_to_group(series, scope)[0])


def _series(expr: Expr) -> Expr:
    if not isinstance(meta_of(expr), pd.Series):
        raise LeftToDask("it counts an index")
    return expr


def total(expr: Expr, scope: Scope) -> Relation | None:
    """Recognise a total of a Series, of each of a frame's columns, or of the number of rows."""
    if (found := operations.total_of(expr)) is None:
        return None
    frame, function, options = found
    if unknown := options.keys() - {"ddof"}:
        raise LeftToDask(f"it is given {min(unknown)}=")
    if isinstance(meta_of(frame), pd.Index):
        raise LeftToDask("it is of an index")
    meta, dtypes = meta_of(expr), column_dtypes(frame)
    if function == "size":
        totals = {function: _Total(_SIZE, None, _INT64)}
        return _Totals((), totals).relation(expr, View(scope.view_of(frame).relation, {}), _scalar)
    index = operations.totalled_columns(expr) if expr.ndim else None
    labels = list(dtypes if index is None else index)
    # Dask's own sum of decimals may wrap, and its mean isn't rounded as pandas' is.
    has_decimals = any(is_short_decimal(arrow_type(dtypes[label])) for label in labels)
    rows = rows_to_group(frame, scope)[0] if has_decimals else scope.view_of(frame)
    if not labels or (expr.ndim and not has_decimals and value_kind(meta.dtype) not in _NUMERIC):
        raise LeftToDask("its columns' totals have no one type")
    if isinstance(rows, View):
        rows = View(rows.relation, {label: rows.columns[label] for label in labels})
    totals = {x: _total_of_all(function, x, _dtypes_in(rows)[x], options) for x in labels}
    reshape = partial(_by_label, index, meta.dtype) if expr.ndim else _scalar
    return _Totals((), totals).relation(expr, rows, reshape)


def _total_of_all(function: str, field: Field, dtype: Dtype, options: Mapping[str, Any]) -> _Total:
    found = _total(function, field, dtype, options, _INT64)
    if function != "sum" or found.dtype.kind not in "iu":
        return found
    # Unlike a group's sum, that of a Series never goes back to a narrow integer.
    return _Total(found.measure, field, np.dtype(f"{found.dtype.kind}8"))


def _scalar(row: pd.DataFrame) -> Any:
    return row.iloc[0, 0]


def _by_label(labels: pd.Index, dtype: Dtype, row: pd.DataFrame) -> pd.Series:
    values = row.iloc[0].rename(None).set_axis(labels)
    # The least of no integers is NaN, and a total of loose integers may be a float.
    is_wider = values.hasnans or (values.dtype.kind == "f" and dtype.kind != "f")
    return values if isinstance(dtype, np.dtype) and is_wider else values.astype(dtype)
