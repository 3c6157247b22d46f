"""The names that djoin takes from Dask's private modules. No other module imports those."""

from typing import Any

from dask._expr import Expr as BaseExpr
from dask.dataframe.dask_expr import _expr as operations
from dask.dataframe.dask_expr._concat import Concat
from dask.dataframe.dask_expr._expr import (
    Blockwise,
    Expr,
    PartitionsFiltered,
    determine_column_projection,
    is_filter_pushdown_available,
)
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr.io.io import BlockwiseIO, FromGraph, FromPandas
from dask.dataframe.dask_expr.io.parquet import ReadParquet, ReadParquetFSSpec

__all__ = [
    "BaseExpr",
    "Blockwise",
    "BlockwiseIO",
    "Concat",
    "Expr",
    "FromGraph",
    "FromPandas",
    "PartitionsFiltered",
    "ReadParquet",
    "ReadParquetFSSpec",
    "Repartition",
    "determine_column_projection",
    "is_filter_pushdown_available",
    "meta_of",
    "operations",
]


def meta_of(frame: Any) -> Any:
    """An empty pandas object with the labels and dtypes of a Dask frame or expression."""
    return frame._meta
