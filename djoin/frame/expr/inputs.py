"""Turn whatever the user passed into an expression, and find the files under one."""

import math
import os
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from djoin.compat.expr import Expr, FromPandas, ReadParquetFSSpec, operations
from djoin.errors import InputError
from djoin.frame.expr.predicates import columns_used
from djoin.frame.expr.scan import InMemory, Scan, Slices
from djoin.frame.schema.batch import PandasConverter, levels_of
from djoin.kernels.columns.arrays import nullable
from djoin.plan.spec import Field
from djoin.settings import size_setting
from djoin.storage.arrow_schema import meta_from_schema
from djoin.storage.files import files_at
from djoin.storage.parquet.source import ParquetSource
from djoin.storage.reader import open_source
from djoin.storage.source import Source, dtype_of, require_distinct

_SAMPLED_ROWS = 1000


def as_expr(data: Any, owner: str) -> Expr:
    """``owner`` names the input in messages."""
    if isinstance(data, str | os.PathLike) or _is_path_list(data):
        return Scan(open_source(data))
    if isinstance(data, pa.Table | pa.RecordBatch):
        require_distinct(data.schema.names, owner)
        data = _from_arrow(pa.table(data))
    if isinstance(data, pd.Series | dd.Series) and data.name is not None:
        data = data.to_frame()
    if not isinstance(data, pd.DataFrame | dd.DataFrame):
        raise InputError(
            f"{owner} is a {type(data).__name__}. It must be a Dask or pandas DataFrame, "
            "a named Series, an Arrow table, or a path."
        )
    require_distinct(list(data.columns), owner)
    if isinstance(data, dd.DataFrame):
        return _with_own_reader(data.expr)
    count = math.ceil(frame_bytes(data) / size_setting("partition-size"))
    return InMemory(Slices(data, max(1, min(count, len(data)))))


def _is_path_list(data: Any) -> bool:
    return (
        isinstance(data, list)
        and bool(data)
        and all(isinstance(p, str | os.PathLike) for p in data)
    )


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    meta, names = meta_from_schema(
        table.schema, [name for name in table.schema.names if table[name].null_count]
    )
    levels = [table[names[level]] for level in levels_of(meta) if level in names]
    frame = PandasConverter.of(meta).frame(
        [table[names[x]] for x in meta.columns], levels, len(table)
    )
    if not levels and table.schema.pandas_metadata:
        frame.index = table.select([]).to_pandas().index if len(table) else meta.index
    return frame


def frame_bytes(frame: pd.DataFrame) -> int:
    sample = frame.iloc[:: max(1, len(frame) // _SAMPLED_ROWS)]
    return int(sample.memory_usage(deep=True).sum() * len(frame) / max(1, len(sample)))


def in_memory(expr: Expr) -> pd.DataFrame | None:
    """The pandas frame that an expression only cuts up."""
    if isinstance(expr, InMemory):
        return expr.source.frame
    return expr.operand("frame")._data if isinstance(expr, FromPandas) else None


def under_selections(expr: Expr) -> tuple[Expr, set[Field]]:
    """What lies below any column selections and row-wise filters, and the columns filtered on.

    Cutting that source into other pieces changes none of the rows above it.
    """
    filtered: set[Field] = set()
    while True:
        if type(expr) is operations.Filter:
            used = columns_used(expr.predicate, expr.frame)
            if used is None:
                return expr, filtered
            filtered |= used
        elif type(expr) is not operations.Projection:
            return expr, filtered
        expr = expr.frame


def whole_scan(frame: Expr) -> Scan | None:
    """The scan under the frame, if it may be cut into other pieces."""
    scan, _ = under_selections(frame)
    return scan if isinstance(scan, Scan) and not scan._filtered else None


def with_source(frame: Expr, scan: Scan, source: Source) -> Expr:
    return frame.substitute(scan, scan.substitute_parameters({"source": source}))


def parquet_behind(expr: Expr) -> ParquetSource | None:
    """djoin's view of the files of a ``dask.dataframe.read_parquet``."""
    if not isinstance(expr, ReadParquetFSSpec):
        return None
    info = expr._dataset_info
    try:
        return ParquetSource(files_at(info["fs"], info["ds"].files))
    except (InputError, OSError):
        return None  # Dask's reader is more lenient, and has options that djoin's lacks.


def _with_own_reader(expr: Expr) -> Expr:
    """Swap a plain ``read_parquet`` for a scan, which knows its footers and skips pandas."""
    read, filtered = under_selections(expr)
    source = parquet_behind(read) if _is_plain_parquet(read) else None
    if source is None:
        return expr
    ours, theirs = source.meta, read._meta
    if not set(theirs.columns) <= set(ours.columns) or ours.index.names != theirs.index.names:
        return expr
    # Dask's meta says int64 also where nulls will turn the integers into floats.
    holey = [
        x for x in theirs.columns if theirs[x].dtype != ours[x].dtype == nullable(theirs[x].dtype)
    ]
    same_index = all(dtype_of(ours, i).kind == dtype_of(theirs, i).kind for i in levels_of(ours))
    if filtered.intersection(holey) or not same_index:
        return expr
    meta = theirs.astype({label: ours[label].dtype for label in holey})
    return expr.substitute(read, Scan(source.with_dtypes(meta).by_file()))


def _is_plain_parquet(read: Expr) -> bool:
    if not isinstance(read, ReadParquetFSSpec) or read.ndim != 2 or read._filtered:
        return False
    options = [read.operand(name) for name in ("filters", "categories", "index")]
    options += (read.operand("kwargs") or {}).values()
    if any(option is not None for option in options) or read._plan["empty"]:
        return False
    whole_files = [{"piece": (path, None, None)} for path in read._dataset_info["ds"].files]
    return bool(read._plan["parts"] == whole_files and not read._dataset_info["partitions"])
