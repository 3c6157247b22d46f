"""A join's inputs: whatever the user passed as an expression, and the source under one."""

import math
import os
import weakref
from collections.abc import Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from djoin.compat import operations
from djoin.compat.expr import Expr, expr_of, input_of, meta_of, substituted
from djoin.compat.fixes.meta import input_with_true_meta
from djoin.compat.operations import files_through_arrow, given_paths
from djoin.compat.optimizer import inputs_first
from djoin.compat.row_operations import columns_used
from djoin.errors import DamagedFileError, InputError
from djoin.frame.expr.calls import CallExpr
from djoin.frame.expr.scan import InMemory, ScanExpr, Slices
from djoin.frame.schema.batch import PandasConverter, levels_of
from djoin.kernels.columns.arrays import nullable
from djoin.messages import Message
from djoin.plan.resources import Resources
from djoin.plan.spec import Field
from djoin.runtime.resources import current_resources
from djoin.storage.arrow_schema import meta_from_schema
from djoin.storage.parquet.other_readers import check_chunks, check_footers
from djoin.storage.parquet.source import ParquetSource
from djoin.storage.paths.files import files_at
from djoin.storage.reader import open_source
from djoin.storage.source import Source, dtype_of, require_distinct
from djoin.storage.tables.formats import kind_of_object, require_no_table_behind

_SAMPLED_ROWS = 1000
_READ_DIRECTLY = (pd.DataFrame, pd.Series, pa.Table, pa.RecordBatch)
# A second pass over one of these would silently give no rows.
_drained: "weakref.WeakSet[pa.RecordBatchReader]" = weakref.WeakSet()


def as_expr(data: Any, owner: str) -> Expr:
    """Return a frame, table or path as an expression. ``owner`` names the input in messages."""
    if isinstance(data, str | os.PathLike) or _is_path_list(data) or kind_of_object(data):
        return ScanExpr(open_source(data))
    if hasattr(type(data), "__arrow_c_stream__") and not isinstance(data, _READ_DIRECTLY):
        data = _from_stream(data, owner)
    if isinstance(data, pa.Table | pa.RecordBatch):
        require_distinct(data.schema.names, owner)
        data = _from_arrow(pa.table(data))
    if isinstance(data, pd.Series | dd.Series) and data.name is not None:
        data = data.to_frame()
    if not isinstance(data, pd.DataFrame | dd.DataFrame):
        raise _not_a_frame(data, owner)
    require_distinct(list(data.columns), owner)
    if isinstance(data, dd.DataFrame):
        expr = _with_own_reader(input_with_true_meta(expr_of(data)))
        require_sound_footers(expr)
        return expr
    count = math.ceil(frame_bytes(data) / current_resources().read_bytes)
    return InMemory(Slices(data, max(1, min(count, len(data)))))


def _not_a_frame(data: Any, owner: str) -> InputError:
    if isinstance(data, pd.Series | dd.Series):
        return InputError(f"{owner} is a Series with no name. Give it one with .rename('name').")
    # Other libraries have a DataFrame too, so the class's name alone would say nothing.
    package = type(data).__module__.partition(".")[0].lstrip("_")
    kind = f"{package}.{type(data).__name__}".removeprefix("builtins.")
    return InputError(
        f"{owner} is a {kind}. It must be a Dask or pandas DataFrame, a named Series, "
        "an Arrow table or stream, or a path."
    )


def _from_stream(data: Any, owner: str) -> pa.Table:
    """Read all the rows of an object that gives them as an Arrow stream."""
    if isinstance(data, pa.RecordBatchReader):
        if data in _drained:
            cause = f"{owner} is a RecordBatchReader that djoin has already read to its end."
            raise InputError(Message(cause, "pass a new one", "pass the table from its read_all()"))
        _drained.add(data)
    try:
        return pa.RecordBatchReader.from_stream(data).read_all()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{owner} can't be read as a stream of rows: {error}") from error


def _is_path_list(data: Any) -> bool:
    return (
        isinstance(data, list)
        and bool(data)
        and all(isinstance(p, str | os.PathLike) for p in data)
    )


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    with_nulls = [name for name in table.schema.names if table[name].null_count]
    meta, names = meta_from_schema(table.schema, with_nulls)
    columns = [table[names[label]] for label in meta.columns]
    levels = [table[names[level]] for level in levels_of(meta) if level in names]
    frame = PandasConverter.of(meta).frame(columns, levels, len(table))
    if not levels and table.schema.pandas_metadata:  # A RangeIndex is stored as metadata alone.
        frame.index = table.select([]).to_pandas().index if len(table) else meta.index
    return frame


def narrowed(frame: Expr, fields: Sequence[Field]) -> Expr:
    """Return the frame with only those of its columns that are among the fields."""
    # Dask fails to select no columns of a ``concat``.
    columns = [label for label in frame.columns if label in fields] or frame.columns[:1]
    return frame if len(columns) == len(frame.columns) else frame[columns]


def frame_bytes(frame: pd.DataFrame) -> int:
    """Estimate a pandas frame's memory from a sample, since measuring objects is slow."""
    sample = frame.iloc[:: max(1, len(frame) // _SAMPLED_ROWS)]
    return int(sample.memory_usage(deep=True).sum() * len(frame) / max(1, len(sample)))


def in_memory(expr: Expr) -> pd.DataFrame | None:
    """Return the pandas frame that an expression only cuts into partitions, if it does."""
    return expr.source.frame if isinstance(expr, InMemory) else operations.pandas_behind(expr)


def under_selections(expr: Expr) -> tuple[Expr, set[Field]]:
    """Return what lies below any selections and row-wise filters, and the columns filtered on.

    Cutting that source into other partitions changes none of the rows above it.
    """
    filtered: set[Field] = set()
    while True:
        if (predicate := operations.predicate_of(expr)) is not None:
            used = columns_used(predicate, input_of(expr))
            if used is None:
                return expr, filtered
            filtered |= used
        elif not operations.is_selection(expr):
            return expr, filtered
        expr = input_of(expr)


def whole_scan(frame: Expr) -> ScanExpr | None:
    """Return the scan under the frame, if that may be cut into other fragments."""
    scan, _ = under_selections(frame)
    return scan if isinstance(scan, ScanExpr) and scan.has_all_partitions else None


def require_key_in_every_file(frame: Expr, key: Field) -> None:
    """Raise if a join's key comes unchanged from several files, of which one lacks it."""
    while not isinstance(frame, ScanExpr):
        before = {new: old for old, new in (operations.untouched_columns(frame) or {}).items()}
        if key not in before:
            return
        frame, key = input_of(frame), before[key]
    frame.source.require_key(key)


def with_source(frame: Expr, scan: ScanExpr, source: Source) -> Expr:
    """Return the frame with a scan under it reading from another source."""
    return substituted(frame, scan, scan.with_source(source))


def largest_share(frame: Expr) -> float:
    """Return the largest partition's share of the frame's bytes, or 0 if it can't be cut."""
    sizes = scan.source.fragment_sizes() if (scan := whole_scan(frame)) is not None else []
    return max(sizes, default=0) / max(1, sum(sizes))


def has_huge_partition(frame: Expr) -> bool:
    """Return whether the frame is files that could be cut, with more in a partition than fits."""
    scan = whole_scan(frame)
    nbytes = (
        0 if scan is None else scan.source.nbytes([*frame.columns, *under_selections(frame)[1]])
    )
    return nbytes * largest_share(frame) > current_resources().task_limit


def cut_finer(frame: Expr, resources: Resources) -> Expr:
    """Return the frame with its files cut to suit the workers, whatever their layout."""
    scan = whole_scan(frame)
    return frame if scan is None else with_source(frame, scan, scan.source.cut(resources))


def without_huge_partitions(frame: Expr) -> Expr:
    """Return the frame for a step that moves all of its rows, and so needs no layout."""
    return cut_finer(frame, current_resources()) if has_huge_partition(frame) else frame


def parquet_behind(expr: Expr) -> ParquetSource | None:
    """Return the files of a ``dask.dataframe.read_parquet`` as a source, if djoin can read them."""
    found = operations.parquet_files(expr)
    try:
        return None if found is None else ParquetSource(files_at(*found))
    except DamagedFileError:
        raise  # Dask's reader might lose rows.
    except (InputError, OSError):
        return None  # Dask's reader is more lenient, and has options that djoin's lacks.


def require_sound_footers(root: Expr) -> None:
    """Raise if Dask is to read a Parquet file whose footer would make it lose rows, or abort."""
    # What lies below one of djoin's own steps was checked when that step was made.
    for step in inputs_first(root, lambda x: [] if isinstance(x, CallExpr) else x.dependencies()):
        if found := operations.parquet_files(step):
            check_footers(*found)
        elif found := files_through_arrow(step):
            check_chunks(*found)


def _with_own_reader(expr: Expr) -> Expr:
    """Swap a plain ``read_parquet`` for a scan, which knows its footers and skips pandas."""
    read, filtered = under_selections(expr)
    if isinstance(read, ScanExpr) and read.source.is_loose:
        return _with_nullable_integers(expr, read, filtered)
    if not (operations.is_plain_read_parquet(read) and (found := operations.parquet_files(read))):
        return expr
    require_no_table_behind(given_paths(read), *found)
    source = parquet_behind(read)
    if source is None:
        return expr
    ours, theirs = source.meta, meta_of(read)
    if not set(theirs.columns) <= set(ours.columns) or ours.index.names != theirs.index.names:
        return expr
    # Dask's meta says int64 also where nulls will turn the integers into floats.
    with_nulls = [
        x for x in theirs.columns if theirs[x].dtype != ours[x].dtype == nullable(theirs[x].dtype)
    ]
    same_index = all(dtype_of(ours, i).kind == dtype_of(theirs, i).kind for i in levels_of(ours))
    if filtered.intersection(with_nulls) or not same_index:
        return expr
    # It also says nanoseconds for INT96 times, which wrap around in far-off years.
    far = [x for x in theirs.select_dtypes("datetime64[ns]") if ours[x].dtype == "datetime64[us]"]
    meta = theirs.astype({label: ours[label].dtype for label in with_nulls + far})
    return substituted(expr, read, ScanExpr(source.with_dtypes(meta)))


def _with_nullable_integers(expr: Expr, scan: ScanExpr, filtered: set[Field]) -> Expr:
    """Give a ``read_parquet`` under ``accelerate`` the dtypes that it has in a join without."""
    meta, source = scan.source.meta, scan.source
    loose = {x: nullable(dtype) for x, dtype in meta.dtypes.items() if nullable(dtype) != dtype}
    loose = {x: dtype for x, dtype in loose.items() if source.value_stats(x).may_hold_nulls}
    if not loose or filtered.intersection(loose):
        return expr
    return with_source(expr, scan, source.with_dtypes(meta.astype(loose)))


def has_true_dtypes(frame: Expr) -> bool:
    """Whether each partition of a frame that Dask computes is sure to have the meta's dtypes."""
    source = under_selections(frame)[0]
    return in_memory(source) is not None or operations.reads_csv(source)
