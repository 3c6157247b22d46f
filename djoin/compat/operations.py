"""What djoin needs to know about Dask's own DataFrame operations, read from their expressions."""

from typing import Any

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr, OptimizerBarrier

with private_imports():
    from dask.dataframe.dask_expr._concat import Concat
    from dask.dataframe.dask_expr._expr import (
        Assign,
        ColumnsSetter,
        Drop,
        DropnaFrame,
        Elemwise,
        Filter,
        Partitions,
        Projection,
        RenameFrame,
        RenameSeries,
        ResetIndex,
        ToFrame,
    )
    from dask.dataframe.dask_expr._reductions import DropDuplicates
    from dask.dataframe.dask_expr._repartition import Repartition
    from dask.dataframe.dask_expr.io.io import FromGraph, FromPandas
    from dask.dataframe.dask_expr.io.parquet import ReadParquetFSSpec

require_attributes(ReadParquetFSSpec, "_dataset_info", "_plan", "_filtered")

_DROPPING_ROWS = (Filter, DropnaFrame, DropDuplicates, Partitions)
_KEEPING_ROWS = (Projection, Drop, Filter, OptimizerBarrier, Assign, RenameFrame, ColumnsSetter)


def is_selection(expr: Expr) -> bool:
    """Whether the step only picks columns."""
    return type(expr) is Projection


def predicate_of(expr: Expr) -> Expr | None:
    """Return the mask of a plain ``frame[mask]``, or None for any other step."""
    return expr.predicate if type(expr) is Filter else None


def assignments(expr: Expr) -> dict[Any, Any]:
    """Return the labels and values of an ``assign``, and none for any other step."""
    return dict(zip(expr.keys, expr.vals, strict=True)) if type(expr) is Assign else {}


def column_taken(expr: Expr) -> tuple[Expr, Any] | None:
    """Return the frame and the label of a plain ``frame[label]``, or None for any other step."""
    is_column = type(expr) is Projection and expr.ndim == 1 and expr.frame.ndim == 2
    return (expr.frame, expr.operand("columns")) if is_column else None


def index_made_columns(expr: Expr) -> int | None:
    """Return how many first columns a ``reset_index`` makes, or None for any other step."""
    if type(expr) is not ResetIndex:
        return None
    return 0 if expr.operand("drop") else int(expr.frame._meta.index.nlevels)


def only_relabels(expr: Expr) -> bool:
    """Whether the step gives a Series another name, or makes a frame of it."""
    is_named = type(expr) is RenameSeries and isinstance(expr.operand("index"), str)
    return is_named or type(expr) is ToFrame


def renamed(frame: Expr, labels: dict[Any, Any]) -> Expr:
    return RenameFrame(frame, labels)


def may_drop_rows(expr: Expr) -> bool:
    return isinstance(expr, _DROPPING_ROWS)


def adds_nothing(expr: Expr) -> bool:
    """Whether the step gives only rows and columns that its one input has."""
    return isinstance(expr, (*_DROPPING_ROWS, OptimizerBarrier, Repartition, Projection))


def is_row_by_row(expr: Expr) -> bool:
    """Whether the step gives one row for each row of its one input."""
    return isinstance(expr, Elemwise) and "frame" in expr._parameters


def concatenated(expr: Expr) -> list[Expr] | None:
    """Return the inputs of a ``concat``, or None for any other step."""
    return expr.dependencies() if isinstance(expr, Concat) else None


def untouched_columns(expr: Expr) -> dict[Any, Any] | None:
    """Map the columns that a step leaves as they are to their labels after it.

    Return None unless the step is known to keep each row in its partition and in order.
    """
    kind = type(expr)
    if kind not in _KEEPING_ROWS or expr.ndim != 2 or expr.frame.ndim != 2:
        return None
    if kind is Assign:
        return {label: label for label in expr.columns if label not in expr.keys}
    if kind is RenameFrame or kind is ColumnsSetter:
        return dict(zip(expr.frame.columns, expr.columns, strict=True))
    return {label: label for label in expr.columns}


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
