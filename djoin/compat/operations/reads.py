"""Dask's steps that have no input: reads of files, pandas frames and persisted frames."""

import os
from typing import Any, NamedTuple

import pandas as pd

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr

with private_imports():
    from dask.dataframe.dask_expr._expr import ArrowStringConversion
    from dask.dataframe.dask_expr.io.io import FromGraph, FromMap, FromPandas
    from dask.dataframe.dask_expr.io.parquet import ReadParquetFSSpec, ReadParquetPyarrowFS
    from dask.dataframe.io.csv import _read_csv

require_attributes(ReadParquetFSSpec, "_dataset_info", "_plan", "_filtered")
require_attributes(ReadParquetPyarrowFS, "fs", "_dataset_info")


_MEASURED_BLOCKS = 8


def pandas_behind(expr: Expr) -> Any:
    """Return the pandas object of a ``from_pandas``, or None for any other step."""
    return expr.operand("frame")._data if isinstance(expr, FromPandas) else None


def persisted_partitions(expr: Expr) -> list[Any] | None:
    """Return a persisted frame's partitions, as values or futures, or None for any other step."""
    if not isinstance(expr, FromGraph):
        return None
    layer = expr.operand("layer")
    return [layer.get(key) for key in expr.operand("keys")]


def parquet_files(expr: Expr) -> tuple[Any, list[str]] | None:
    """Return the file system and paths of a ``read_parquet``, or None for any other step."""
    if not isinstance(expr, ReadParquetFSSpec):
        return None
    return expr._dataset_info["fs"], expr._dataset_info["ds"].files


def is_plain_read_parquet(expr: Expr) -> bool:
    """Whether the step reads each of some files whole into one partition, with no options."""
    if not isinstance(expr, ReadParquetFSSpec) or expr.ndim != 2 or expr._filtered:
        return False
    options = [expr.operand(name) for name in ("filters", "categories", "index")]
    options += (expr.operand("kwargs") or {}).values()
    if any(option is not None for option in options) or expr._plan["empty"]:
        return False
    whole_files = [{"piece": (path, None, None)} for path in expr._dataset_info["ds"].files]
    return bool(expr._plan["parts"] == whole_files and not expr._dataset_info["partitions"])


def given_paths(read: Expr) -> list[str]:
    """Return the files, folders or globs that a ``read_parquet`` step was called with."""
    paths = read.operand("path")
    return [str(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def files_through_arrow(expr: Expr) -> tuple[Any, list[str]] | None:
    """Return Arrow's file system and the paths of a ``read_parquet`` that uses one, or None."""
    if not isinstance(expr, ReadParquetPyarrowFS):
        return None
    return expr.fs, [wrapper.fragment.path for wrapper in expr._dataset_info["fragments"]]


class CsvFiles(NamedTuple):
    """The files of a ``read_csv``: their first few rows, and about how many bytes they store."""

    head: pd.DataFrame
    nbytes: float
    is_compressed: bool


def reads_csv(expr: Expr) -> bool:
    """Whether the step is a ``dask.dataframe.read_csv``, which checks each partition's dtypes."""
    expr = expr.frame if isinstance(expr, ArrowStringConversion) else expr
    return isinstance(expr, FromMap) and getattr(expr.operand("func"), "func", None) is _read_csv


def csv_behind(expr: Expr) -> CsvFiles | None:
    """Return the files of a ``dask.dataframe.read_csv``, or None for any other step."""
    if not (isinstance(expr, FromMap) and reads_csv(expr)):
        return None
    read, blocks = expr.operand("func"), expr.operand("iterables")[0]
    sample = [block.args[:3] for block in blocks[:: 1 + len(blocks) // _MEASURED_BLOCKS]]
    # A file that isn't cut has no length yet, and asking for one is a request to its store.
    lengths = [file.fs.size(file.path) if length is None else length for file, _, length in sample]
    if not lengths or None in lengths:
        return None
    nbytes = sum(lengths) * len(blocks) / len(lengths)
    return CsvFiles(read.keywords["head"], nbytes, any(x.compression for x, *_ in sample))
