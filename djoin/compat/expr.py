"""The names that djoin takes from Dask's private modules. No other module imports those."""

from dask._expr import Expr as BaseExpr
from dask._task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef
from dask.bag.core import optimize as optimize_bag
from dask.bag.core import reify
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
from distributed.shuffle._core import (
    P2PBarrierTask,
    ShuffleRun,
    ShuffleSpec,
    barrier_key,
    get_worker_plugin,
    p2p_barrier,
)
from distributed.shuffle._exceptions import ShuffleClosedError
from distributed.shuffle._limiter import ResourceLimiter

__all__ = [
    "Alias",
    "BaseExpr",
    "Blockwise",
    "BlockwiseIO",
    "Concat",
    "DataNode",
    "Expr",
    "FromGraph",
    "FromPandas",
    "GraphNode",
    "List",
    "P2PBarrierTask",
    "PartitionsFiltered",
    "ReadParquet",
    "ReadParquetFSSpec",
    "Repartition",
    "ResourceLimiter",
    "ShuffleClosedError",
    "ShuffleRun",
    "ShuffleSpec",
    "Task",
    "TaskRef",
    "barrier_key",
    "determine_column_projection",
    "get_worker_plugin",
    "is_filter_pushdown_available",
    "operations",
    "optimize_bag",
    "p2p_barrier",
    "reify",
]
