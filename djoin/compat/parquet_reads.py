"""What the caller of ``dask.dataframe.read_parquet`` asked it to read."""

import os

from djoin.compat.expr import Expr


def given_paths(read: Expr) -> list[str]:
    """Return the files, folders or globs that a ``read_parquet`` step was called with."""
    paths = read.operand("path")
    return [str(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
