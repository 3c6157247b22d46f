"""What the caller of ``dask.dataframe.read_parquet`` asked it to read."""

import os
from typing import Any

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr

with private_imports():
    from dask.dataframe.dask_expr.io.parquet import ReadParquetPyarrowFS

require_attributes(ReadParquetPyarrowFS, "fs", "_dataset_info")


def given_paths(read: Expr) -> list[str]:
    """Return the files, folders or globs that a ``read_parquet`` step was called with."""
    paths = read.operand("path")
    return [str(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def files_through_arrow(expr: Expr) -> tuple[Any, list[str]] | None:
    """Return Arrow's file system and the paths of a ``read_parquet`` that uses one, or None."""
    if not isinstance(expr, ReadParquetPyarrowFS):
        return None
    return expr.fs, [wrapper.fragment.path for wrapper in expr._dataset_info["fragments"]]
