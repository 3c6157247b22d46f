"""The rows and bytes of an expression, estimated from metadata."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from djoin.compat import operations
from djoin.compat.client import futures_bytes
from djoin.compat.expr import (
    Expr,
    breadth_first,
    identity_of,
    input_of,
    is_same,
    meta_of,
)
from djoin.compat.operations import CsvFiles, GroupBy, groupby_of
from djoin.compat.operations.metas import has_unique_labels
from djoin.frame.expr.inputs import frame_bytes, in_memory, parquet_behind, whole_scan
from djoin.frame.expr.join import JoinExpr
from djoin.frame.expr.repartition import RepartitionExpr
from djoin.frame.expr.scan import ScanExpr
from djoin.frame.scalar.row_expressions import Translator
from djoin.frame.schema.batch import as_series, levels_of
from djoin.kernels.columns.arrays import Dtype, arrow_type
from djoin.kernels.columns.values import plain
from djoin.plan.estimates import UNBOUNDED, ColumnStats, Estimate, ValueStats, filtered, grouped
from djoin.plan.scalar.expressions import ColumnRef
from djoin.plan.scalar.functions import value_kind
from djoin.plan.spec import Field, Level
from djoin.storage.source import Source, dtype_of, dtypes_of, values_of

_SAMPLED_ROWS = 1000
_COUNTED_ROWS = 100_000  # Up to here, counting a column's distinct values takes milliseconds.
_COMPRESSION_RATIO, _GUESSED_WIDTH = 5, 32


def estimate(expr: Expr) -> Estimate | None:
    """Return the estimate by labels and index levels, or None if nothing hints at the size."""
    found: dict[str, Estimate | None] = {}

    def once(step: Expr) -> Estimate | None:
        if identity_of(step) not in found:
            found[identity_of(step)] = _estimate(step, once)
        return found[identity_of(step)]

    return once(expr)


def _estimate(expr: Expr, of_input: Callable[[Expr], Estimate | None]) -> Estimate | None:
    meta = meta_of(expr)
    if not (
        isinstance(meta, pd.Series) or (isinstance(meta, pd.DataFrame) and has_unique_labels(meta))
    ):
        return None
    if isinstance(expr, JoinExpr):
        return expr.call.estimate
    if isinstance(expr, ScanExpr):
        return _of_source(expr.source, _dtypes(expr))
    if isinstance(frame := in_memory(expr), pd.DataFrame):
        return _of_pandas(frame, _dtypes(expr))
    if source := parquet_behind(expr):
        size = _of_source(source, _dtypes(expr))
        others = () if source.meta.index.names == meta.index.names else levels_of(meta)
        index: dict[Hashable, ColumnStats] = dict.fromkeys(others, ColumnStats(8, size.rows))
        return replace(size, columns={**size.columns, **index})  # Dask may have chosen another.
    if (partitions := operations.persisted_partitions(expr)) is not None:
        return _of_persisted(partitions, _dtypes(expr))
    if (files := operations.csv_behind(expr)) is not None:
        return _of_csv(files, _dtypes(expr))
    if (parts := operations.concatenated(expr)) is not None:
        return _of_concat(list(map(of_input, parts)), _dtypes(expr))
    if (found := groupby_of(expr)) is not None:
        return (below := of_input(found.frame)) and _of_groups(below, found, _dtypes(expr))
    keeps_values = isinstance(expr, RepartitionExpr) or operations.adds_nothing(expr)
    keeps_values = keeps_values or operations.only_picks_rows(expr)
    if keeps_values or operations.is_row_by_row(expr) or operations.sets_index(expr):
        return (below := of_input(input_of(expr))) and _after_step(expr, below, keeps_values)
    return _guessed(list(map(of_input, operations.frames_read(expr))), _dtypes(expr))


def estimate_bytes(expr: Expr, fields: Sequence[Field] | None = None) -> int | None:
    """Return the most memory that the fields take, or None if that is unknown."""
    found = estimate(expr)
    if found is None or found.max_rows > found.unfiltered_rows:
        return None
    return round(found.max_rows * found.row_bytes(expr.columns if fields is None else fields))


def with_counted_keys(frame: Expr, found: Estimate, keys: Sequence[Field]) -> Estimate:
    """Return a frame's estimate after reading its keys, if it is a small table in one fragment."""
    scan = whole_scan(frame)
    if scan is None or scan.npartitions > 1 or found.max_rows > _COUNTED_ROWS:
        return found
    dtypes = [dtype_of(meta_of(frame), key) for key in keys]
    batch, columns = scan.source.fragments[0].read(keys, dtypes), dict(found.columns)
    for key, dtype, values in zip(keys, dtypes, batch.columns, strict=True):
        stats = _Once(_value_stats, as_series(values, dtype))
        columns[key] = replace(columns[key], table_rows=len(batch), values=stats)
    return replace(found, columns=columns)


def is_filtered(expr: Expr) -> bool:
    """Whether some step may have dropped rows that the estimate counts."""
    return any(
        isinstance(x, JoinExpr) or operations.may_drop_rows(x) or operations.picks_some_rows(x)
        for x in breadth_first(expr)
    )


def _dtypes(expr: Expr) -> dict[Field, Dtype]:
    return dtypes_of(meta_of(expr))


def _fixed_width(dtype: Dtype) -> int | None:
    """Return the size of each value, or None if it varies, as that of text does."""
    try:
        return None if (type_ := arrow_type(dtype)) is None else max(1, int(type_.bit_width) // 8)
    except ValueError:
        return None


@dataclass(frozen=True)
class _Once:
    """A column's statistics, worked out on the first call. Unlike a closure, it can be pickled."""

    func: Callable[[Any], ValueStats]
    argument: Any

    @cached_property
    def _found(self) -> ValueStats:
        return self.func(self.argument)

    def __call__(self) -> ValueStats:
        return self._found


def _whole(rows: float, columns: Mapping[Hashable, ColumnStats]) -> Estimate:
    return Estimate(rows, rows, rows, columns)


def _of_source(source: Source, dtypes: Mapping[Field, Dtype]) -> Estimate:
    rows = source.num_rows
    columns = {
        field: ColumnStats(
            source.nbytes([field]) / max(1, rows), rows, _Once(source.value_stats, field)
        )
        for field in dtypes
    }
    return _whole(rows, columns)


def _of_pandas(frame: pd.DataFrame, dtypes: Mapping[Field, Dtype]) -> Estimate:
    step, columns = max(1, len(frame) // _SAMPLED_ROWS), {}
    for field, dtype in dtypes.items():
        values = pd.Series(values_of(frame, field), copy=False)
        width: float | None = _fixed_width(dtype)
        if width is None:  # From a sample, since measuring objects is slow.
            sample = values.iloc[::step]
            width = sample.memory_usage(index=False, deep=True) / max(1, len(sample))
        columns[field] = ColumnStats(width, len(frame), _Once(_value_stats, values))
    return _whole(len(frame), columns)


def _value_stats(values: pd.Series) -> ValueStats:
    has_range = values.dtype.kind in "iufM" and values.notna().any()
    low, high = (plain(values.min()), plain(values.max())) if has_range else (None, None)
    # Of the other kinds, pandas may tell two values apart that a join takes for equal.
    is_plain = values.dtype.kind in "iuM" or value_kind(values.dtype) in ("text", "category")
    distinct = values.nunique(dropna=False) if is_plain and len(values) <= _COUNTED_ROWS else None
    return ValueStats(low, high, distinct, values.hasnans, is_counted=distinct is not None)


def _of_persisted(partitions: Sequence[Any], dtypes: Mapping[Field, Dtype]) -> Estimate | None:
    """Return the estimate from the partitions' bytes, which are all that a cluster knows."""
    is_local = all(isinstance(part, pd.DataFrame) for part in partitions)
    nbytes = sum(map(frame_bytes, partitions)) if is_local else futures_bytes(partitions)
    if nbytes is None:
        return None
    # The index may take no memory, and a categorical one byte a row.
    least = sum(
        _fixed_width(dtype) or (1 if isinstance(dtype, pd.CategoricalDtype) else 4)
        for field, dtype in dtypes.items()
        if not isinstance(field, Level)
    )
    rows = sum(map(len, partitions)) if is_local else nbytes // max(1, least)
    width = nbytes / max(1, rows)
    columns = {f: ColumnStats(_fixed_width(dtype) or width, rows) for f, dtype in dtypes.items()}
    return replace(_whole(rows, columns), max_row_bytes=width)


def _of_concat(parts: Sequence[Estimate | None], dtypes: Mapping[Field, Dtype]) -> Estimate | None:
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    length = sum(map(_length, known))

    def stats(field: Field) -> ColumnStats:
        nbytes = sum(_length(part) * (part.row_bytes([field]) or 8) for part in known)
        return ColumnStats(_fixed_width(dtypes[field]) or nbytes / max(1, length), length)

    return Estimate(
        rows=sum(part.rows for part in known),
        unfiltered_rows=sum(part.unfiltered_rows for part in known),
        max_rows=sum(part.max_rows for part in known),
        columns={field: stats(field) for field in dtypes},
    )


def _of_csv(files: CsvFiles, dtypes: Mapping[Field, Dtype]) -> Estimate | None:
    """Return the estimate from the files' bytes, and from the first rows, which Dask has read."""
    head = files.head
    if not len(head):
        return None
    sample = _of_pandas(head, dtypes_of(head))
    nbytes = files.nbytes * (_COMPRESSION_RATIO if files.is_compressed else 1)
    rows = nbytes * len(head) / len(head.to_csv(index=False, header=False))
    columns = {x: ColumnStats(sample.row_bytes([x]) or 8, rows) for x in dtypes}
    return Estimate(rows, rows, UNBOUNDED if files.is_compressed else max(rows, nbytes), columns)


def _guessed(inputs: Sequence[Estimate | None], dtypes: Mapping[Field, Dtype]) -> Estimate | None:
    """Return a guess for a step that may give any rows: as many as its longest input has."""
    known = [found for found in inputs if found is not None]
    if not known or len(known) < len(inputs):
        return None
    rows = max(found.unfiltered_rows for found in known)
    widths = {x: stats.width for found in known for x, stats in found.columns.items()}
    unknown = max(_GUESSED_WIDTH, *widths.values())
    columns = {
        field: ColumnStats(_fixed_width(dtype) or widths.get(field, unknown), rows)
        for field, dtype in dtypes.items()
    }
    return Estimate(max(found.rows for found in known), rows, UNBOUNDED, columns)


def _of_groups(below: Estimate, found: GroupBy, dtypes: Mapping[Field, Dtype]) -> Estimate:
    # Any other key, such as a Series, may have a value for each row.
    unknown = ColumnStats(max(8, below.row_bytes(below.columns)), _length(below))
    keys: dict[Field, ColumnStats] = {
        Level(i): unknown if isinstance(key, Expr) else below.columns.get(key, unknown)
        for i, key in enumerate(found.keys)
    }
    groups = grouped(replace(below, columns=keys), list(keys))
    measures = {
        field: ColumnStats(_fixed_width(dtype) or unknown.width, _length(groups))
        for field, dtype in dtypes.items()
    }
    return replace(groups, columns=measures | keys)


def _after_step(expr: Expr, below: Estimate, keeps_values: bool) -> Estimate:
    """Return the estimate after a step that gives at most one row for each of its input's."""
    dtypes, frame = _dtypes(expr), input_of(expr)
    if (predicate := operations.predicate_of(expr)) is not None:
        found = _translator(frame, below).expression(predicate)
        below = filtered(below, [found]) if found else below
    kept = below.renamed(_sources(expr, dtypes, keeps_values))
    # A whole row's width for each column would multiply with every such step, as ``fillna`` is.
    guess = max([8, *(below.row_bytes([field]) for field in below.columns)])
    assigned = operations.assignments(expr)

    def width(field: Field) -> float:
        return guess if field in assigned else below.row_bytes([field]) or guess

    made = {
        field: ColumnStats(_fixed_width(dtype) or width(field), _length(below))
        for field, dtype in dtypes.items()
        if field not in kept.columns
    }
    max_row_bytes = kept.max_row_bytes + sum(stats.width for stats in made.values())
    result = replace(kept, columns={**kept.columns, **made}, max_row_bytes=max_row_bytes)
    if (distinct := operations.distinct_of(expr)) is None:
        return result
    if not {*(labels := distinct[0] or expr.columns)} <= result.columns.keys():
        return result
    return replace(grouped(result, labels), columns=result.columns, max_row_bytes=max_row_bytes)


def _length(found: Estimate) -> float:
    """Return the ``table_rows`` of a column that starts among these rows."""
    return found.max_rows if found.is_bounded else found.unfiltered_rows


def _sources(expr: Expr, dtypes: Mapping[Field, Dtype], keeps_values: bool) -> dict[Field, Field]:
    """Map the fields that a step passes on unchanged to what its input calls them."""
    if keeps_values:
        return {
            x: x for x in dtypes if not (isinstance(x, Level) and operations.ignores_index(expr))
        }
    levels = {field: field for field in dtypes if isinstance(field, Level)}
    labels = [field for field in dtypes if field not in levels]
    before = [field for field in _dtypes(input_of(expr)) if not isinstance(field, Level)]
    if operations.sets_index(expr):
        names = enumerate(meta_of(expr).index.names)
        return {x: x for x in labels} | {Level(i): x for i, x in names if x in before}
    if (count := operations.index_made_columns(expr)) is not None:
        return dict(zip(labels, [*map(Level, range(count)), *before], strict=False))
    if operations.relabels_by_position(expr):
        return dict(zip(labels, before, strict=False)) | levels
    untouched = operations.untouched_columns(expr)
    return {new: old for old, new in untouched.items()} | levels if untouched is not None else {}


def _translator(frame: Expr, found: Estimate) -> Translator:
    def column_of(owner: Expr, label: Any) -> ColumnRef | None:
        return ColumnRef(label, dtype_of(meta_of(owner), label)) if is_same(owner, frame) else None

    return Translator(column_of, lambda ref: found.columns[ref.column].may_hold_nulls)
