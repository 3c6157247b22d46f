"""What djoin needs to know about Dask's own DataFrame operations, read from their expressions."""

import os
from typing import Any, NamedTuple

import pandas as pd

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr, OptimizerBarrier

with private_imports():
    from dask.dataframe.dask_expr import _expr as steps
    from dask.dataframe.dask_expr import _groupby as groupby
    from dask.dataframe.dask_expr._concat import Concat
    from dask.dataframe.dask_expr._indexing import Loc
    from dask.dataframe.dask_expr._reductions import DropDuplicates, NLargest
    from dask.dataframe.dask_expr._repartition import Repartition
    from dask.dataframe.dask_expr._shuffle import (
        SetIndex,
        SetIndexBlockwise,
        ShuffleBase,
        SortValues,
    )
    from dask.dataframe.dask_expr.io.io import FromGraph, FromMap, FromPandas
    from dask.dataframe.dask_expr.io.parquet import ReadParquetFSSpec, ReadParquetPyarrowFS
    from dask.dataframe.io.csv import _read_csv

require_attributes(ReadParquetFSSpec, "_dataset_info", "_plan", "_filtered")
require_attributes(ReadParquetPyarrowFS, "fs", "_dataset_info")
require_attributes(groupby, "Sum", "Count", "Size", "Mean", "Min", "Max", "GroupbyAggregation")
require_attributes(groupby.GroupbyAggregation, "spec", "by")

_MEASURED_BLOCKS = 8
_DROPPING_ROWS = (steps.Filter, steps.DropnaFrame, DropDuplicates, steps.Partitions)
_RELABELING = (steps.RenameFrame, steps.ColumnsSetter)
_KEEPING_ROWS = (steps.Projection, steps.Drop, steps.Filter, steps.Assign, OptimizerBarrier)
_SINGLE = {getattr(groupby, x.title()): x for x in ("sum", "count", "size", "mean", "min", "max")}
# These also give one row for each group, and don't depend on the order of its rows.
_OTHERS = (groupby.Var, groupby.Std, groupby.NUnique)
_FUNCTIONS_IN_ANY_ORDER = {*_SINGLE.values(), "var", "std"}


def is_selection(expr: Expr) -> bool:
    """Whether the step only picks columns."""
    return type(expr) is steps.Projection


def predicate_of(expr: Expr) -> Expr | None:
    """Return the mask of a plain ``frame[mask]``, or None for any other step."""
    return expr.predicate if type(expr) is steps.Filter else None


def assignments(expr: Expr) -> dict[Any, Any]:
    """Return the labels and values of an ``assign``, and none for any other step."""
    return dict(zip(expr.keys, expr.vals, strict=True)) if type(expr) is steps.Assign else {}


def column_taken(expr: Expr) -> tuple[Expr, Any] | None:
    """Return the frame and the label of a plain ``frame[label]``, or None for any other step."""
    is_column = type(expr) is steps.Projection and expr.ndim == 1 and expr.frame.ndim == 2
    return (expr.frame, expr.operand("columns")) if is_column else None


def index_made_columns(expr: Expr) -> int | None:
    """Return how many first columns a ``reset_index`` makes, or None for any other step."""
    if type(expr) is not steps.ResetIndex:
        return None
    return 0 if expr.operand("drop") else int(expr.frame._meta.index.nlevels)


def only_relabels(expr: Expr) -> bool:
    """Whether the step gives a Series another name, or makes a frame of it."""
    is_named = type(expr) is steps.RenameSeries and isinstance(expr.operand("index"), str)
    return is_named or type(expr) is steps.ToFrame


def renamed(frame: Expr, labels: dict[Any, Any]) -> Expr:
    return steps.RenameFrame(frame, labels)


def may_drop_rows(expr: Expr) -> bool:
    return isinstance(expr, _DROPPING_ROWS)


def adds_nothing(expr: Expr) -> bool:
    """Whether the step gives only rows and columns that its one input has."""
    return isinstance(expr, (*_DROPPING_ROWS, OptimizerBarrier, Repartition, steps.Projection))


def is_row_by_row(expr: Expr) -> bool:
    """Whether the step gives one row for each row of its one input."""
    return isinstance(expr, steps.Elemwise) and "frame" in expr._parameters


def concatenated(expr: Expr) -> list[Expr] | None:
    """Return the inputs of a ``concat``, or None for any other step."""
    return expr.dependencies() if isinstance(expr, Concat) else None


def untouched_columns(expr: Expr) -> dict[Any, Any] | None:
    """Map the columns that a step leaves as they are to their labels after it.

    Return None unless the step is known to keep each row in its partition and in order.
    """
    kind = type(expr)
    if kind not in _KEEPING_ROWS + _RELABELING or expr.ndim != 2 or expr.frame.ndim != 2:
        return None
    if kind is steps.Assign:
        return {label: label for label in expr.columns if label not in expr.keys}
    if kind in _RELABELING:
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


def given_paths(read: Expr) -> list[str]:
    """Return the files, folders or globs that a ``read_parquet`` step was called with."""
    paths = read.operand("path")
    return [str(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def files_through_arrow(expr: Expr) -> tuple[Any, list[str]] | None:
    """Return Arrow's file system and the paths of a ``read_parquet`` that uses one, or None."""
    if not isinstance(expr, ReadParquetPyarrowFS):
        return None
    return expr.fs, [wrapper.fragment.path for wrapper in expr._dataset_info["fragments"]]


class GroupBy(NamedTuple):
    """An aggregation that gives one row for each group, whatever the order of the rows.

    ``keys`` are labels or expressions. ``measures`` has a function's name and an input label for
    each column of the result, or is None if one isn't a plain sum, count, size, mean, min or max.
    """

    frame: Expr
    keys: list[Any]
    measures: list[tuple[str, Any]] | None
    dropna: bool
    sort: bool
    split_out: int | None


def groupby_of(expr: Expr) -> GroupBy | None:
    """Return what a step aggregates, or None if it is no such step."""
    kind, measures = type(expr), None
    if kind is groupby.GroupbyAggregation:
        measures = [(function, label) for _, function, label in expr.spec]
        if not all(isinstance(f, str) and f in _FUNCTIONS_IN_ANY_ORDER for f, _ in measures):
            return None
        measures = measures if all(f in _SINGLE.values() for f, _ in measures) else None
    elif kind in _SINGLE:
        labels = list(expr._meta.columns) if expr.ndim == 2 else [expr._meta.name]
        options = {*(expr.operand("chunk_kwargs") or ()), *(expr.operand("aggregate_kwargs") or ())}
        measures = [(_SINGLE[kind], x) for x in labels] if options <= {"numeric_only"} else None
    elif kind not in _OTHERS:
        return None
    split_out = expr.operand("split_out")
    if not (split_out is None or type(split_out) is int) or any(map(callable, expr.by)):
        return None  # Its partitions follow its input's, or its groups follow the index.
    dropna, sort = expr.operand("dropna") is not False, bool(expr.operand("sort"))
    return GroupBy(expr.frame, list(expr.by), measures, dropna, sort, split_out)


def unsplit(expr: Expr) -> Expr:
    """Return a ``groupby`` that keeps the one partition that it reports, and any other step as is.

    With no ``split_out``, Dask's optimiser spreads the groups of a large input over several.
    """
    is_open = _has_split_out(expr) and expr.operand("split_out") is None
    return expr.substitute_parameters({"split_out": 1}) if is_open else expr


def is_split(expr: Expr) -> bool:
    """Whether this is a ``groupby`` whose number of partitions Dask's optimiser has chosen."""
    return _has_split_out(expr) and callable(expr.operand("split_out"))


def _has_split_out(expr: Expr) -> bool:
    return isinstance(expr, groupby.GroupByBase) and "split_out" in expr._parameters


def frames_read(expr: Expr) -> list[Expr]:
    """Return those of a step's inputs that are frames or Series, and not totals or delayed."""
    delayed = steps._DelayedExpr | steps.DelayedsExpr
    return [x for x in expr.dependencies() if not isinstance(x, delayed) and x.ndim]


def picks_some_rows(expr: Expr) -> bool:
    """Whether the step gives some of its input's rows, each once and unchanged."""
    return isinstance(
        expr, steps.Query | steps.DropnaSeries | steps.Head | steps.Tail | NLargest | Loc
    )


def only_picks_rows(expr: Expr) -> bool:
    """Whether the step gives some or all of its input's rows, each once and in any order."""
    keeps_all = isinstance(expr, SortValues | ShuffleBase | steps.ArrowStringConversion)
    return keeps_all or picks_some_rows(expr)


def sets_index(expr: Expr) -> bool:
    return isinstance(expr, SetIndex | SetIndexBlockwise)


def drops_index(expr: Expr) -> bool:
    """Whether the step numbers its rows afresh."""
    return "ignore_index" in expr._parameters and bool(expr.operand("ignore_index"))


def distinct_by(expr: Expr) -> list[Any] | None:
    """Return the labels that a frame's ``drop_duplicates`` goes by, or None for any other step."""
    if not (isinstance(expr, DropDuplicates) and expr.ndim == 2):
        return None
    subset = expr.operand("subset")
    if subset is None:
        return list(expr.columns)
    return list(subset) if pd.api.types.is_list_like(subset) else [subset]


class CsvFiles(NamedTuple):
    """The files of a ``read_csv``: their first few rows, and about how many bytes they store."""

    head: pd.DataFrame
    nbytes: float
    is_compressed: bool


def csv_behind(expr: Expr) -> CsvFiles | None:
    """Return the files of a ``dask.dataframe.read_csv``, or None for any other step."""
    read = expr.operand("func") if isinstance(expr, FromMap) else None
    if read is None or getattr(read, "func", None) is not _read_csv:
        return None
    blocks = expr.operand("iterables")[0]
    sample = [block.args[:3] for block in blocks[:: 1 + len(blocks) // _MEASURED_BLOCKS]]
    # A file that isn't cut has no length yet, and asking for one is a request to its store.
    lengths = [file.fs.size(file.path) if length is None else length for file, _, length in sample]
    if not lengths or None in lengths:
        return None
    nbytes = sum(lengths) * len(blocks) / len(lengths)
    return CsvFiles(read.keywords["head"], nbytes, any(x.compression for x, *_ in sample))
