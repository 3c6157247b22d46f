"""What djoin needs to know about Dask's own DataFrame operations, read from their expressions."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr, OptimizerBarrier

with private_imports():
    from dask.dataframe.dask_expr import _expr as steps
    from dask.dataframe.dask_expr import _groupby as groupby
    from dask.dataframe.dask_expr import _reductions as reductions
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
require_attributes(groupby, "_adjust_split_out_for_group_keys")
require_attributes(groupby.GroupbyAggregation, "spec", "by")

_MEASURED_BLOCKS = 8
_DROPPING_ROWS = (steps.Filter, steps.DropnaFrame, DropDuplicates, steps.Partitions)
_RELABELING = (steps.RenameFrame, steps.ColumnsSetter)
_KEEPING_ROWS = (steps.Projection, steps.Drop, steps.Filter, steps.Assign, OptimizerBarrier)
_GROUPBYS = {
    **{getattr(groupby, x.title()): x for x in ("size", "count", "sum", "mean", "min", "max")},
    **{getattr(groupby, x.title()): x for x in ("var", "std", "first", "last", "prod")},
    groupby.NUnique: "nunique",
    groupby.ValueCounts: "value_counts",
}
_TOTALS = {
    **{getattr(reductions, x.title()): x for x in ("count", "sum", "mean", "min", "max", "var")},
    **{reductions.Any: "any", reductions.All: "all", reductions.Len: "size"},
}
# What users call the steps whose classes aren't named so.
_METHOD_NAMES = {"ColumnsSetter": "columns"}


def is_selection(expr: Expr) -> bool:
    """Whether the step only picks columns."""
    return type(expr) is steps.Projection


def only_picks_columns(expr: Expr) -> bool:
    """Whether the step picks or drops some of a frame's columns."""
    return type(expr) in (steps.Projection, steps.Drop) and expr.frame.ndim == 2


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


def method_name(expr: Expr) -> str:
    """Return what a user calls a step, such as ``map_partitions``."""
    if isinstance(expr, groupby.GroupByBase):
        return "groupby"
    if {"accessor", "attr"} <= set(expr._parameters):
        return f"{expr.accessor}.{expr.attr}"
    name = type(expr).__name__
    words = re.findall("[A-Z]+[a-z0-9]*", name.removesuffix("Align"))
    plain = [x for x in words if x not in ("Frame", "Series", "Blockwise")] or words
    whole = "".join(plain).lower()
    return _METHOD_NAMES.get(name, whole if hasattr(pd.Series, whole) else "_".join(plain).lower())


def aligns_by_index(expr: Expr) -> bool:
    return isinstance(expr, steps.MaybeAlignPartitions)


def relabels_by_position(expr: Expr) -> bool:
    """Whether the step only gives new names to its input's columns or index."""
    is_named = type(expr) is steps.RenameSeries and is_scalar(expr.operand("index"))
    return is_named or type(expr) in (*_RELABELING, steps.ToFrame, steps.RenameAxis)


def as_frame(expr: Expr, label: Any) -> Expr:
    """Return a frame as it is, and a Series as a frame with this label."""
    return expr if expr.ndim == 2 else steps.ToFrame(expr, label)


def with_columns(frame: Expr, columns: Mapping[Any, Expr]) -> Expr:
    """Return a frame with these Series assigned, whose partitions must have its rows."""
    pairs = [part for pair in columns.items() for part in pair]
    return steps.Assign(frame, *pairs) if pairs else frame


def concat_along_rows(expr: Expr) -> list[Expr] | None:
    """Return the inputs of a ``concat`` that gives their partitions in turn, or else None."""
    if type(expr) is not Concat or expr.axis != 0 or expr.interleave_partitions:
        return None
    return expr.dependencies() if expr._kwargs.keys() <= {"ignore_index", "sort"} else None


def ignores_index(expr: Expr) -> bool:
    """Whether a ``concat``, a sort or a ``drop_duplicates`` numbers its rows afresh."""
    is_concat = isinstance(expr, Concat)
    return bool(expr._kwargs.get("ignore_index") if is_concat else expr.operand("ignore_index"))


class GroupBy(NamedTuple):
    """An aggregation that gives one row for each group.

    ``keys`` are labels or expressions. ``measures`` has a function, usually by name, and an input
    label for each column of the result. ``options`` are the function's keyword arguments.
    """

    frame: Expr
    keys: list[Any]
    measures: list[tuple[Any, Any]]
    options: Mapping[str, Any]
    dropna: bool
    sort: bool
    observed: bool


def groupby_of(expr: Expr) -> GroupBy | None:
    """Return what a step aggregates, or None if it is no such step."""
    kind, options = type(expr), {}
    if kind is groupby.GroupbyAggregation:
        measures = [(function, label) for _, function, label in expr.spec]
    elif kind in _GROUPBYS:
        given = dict(zip(expr._parameters, expr.operands, strict=False))
        labels = list(expr._meta.columns) if expr.ndim == 2 else [given.get("_slice")]
        measures = [(_GROUPBYS[kind], label) for label in labels]
        options = {**(given.get("chunk_kwargs") or {}), **(given.get("aggregate_kwargs") or {})}
        options |= {"ddof": given["ddof"]} if "ddof" in given else {}
        options.pop("numeric_only", None)  # It has already chosen the columns.
    else:
        return None
    if any(map(callable, expr.by)):
        return None  # Its groups follow the index.
    dropna, observed = (expr.operand(name) is not False for name in ("dropna", "observed"))
    sort = bool(expr.operand("sort"))
    return GroupBy(expr.frame, list(expr.by), measures, options, dropna, sort, observed)


def total_of(expr: Expr) -> tuple[Expr, str, dict[str, Any]] | None:
    """Return the input, the function and the other arguments of a total over all rows, or None."""
    if type(expr) is reductions.Size and expr.frame.ndim == 1:
        return expr.frame, "size", {}
    if type(expr) not in _TOTALS:
        return None
    usual = {"skipna": True, "axis": 0, "min_count": 0}
    given = dict(zip(expr._parameters[1:], expr.operands[1:], strict=False))
    options = {
        name: value
        for name, value in given.items()
        if name not in ("split_every", "numeric_only") and usual.get(name, ...) != value
    }
    is_of_index = type(expr) is reductions.Len and type(expr.frame) is steps.Index
    return expr.frame.frame if is_of_index else expr.frame, _TOTALS[type(expr)], options


def totalled_columns(expr: Expr) -> pd.Index:
    """Return the index of a total of each of a frame's columns. Its meta's index is empty."""
    numeric_only = "numeric_only" in expr._parameters and expr.numeric_only
    return expr.frame._meta.count(numeric_only=bool(numeric_only)).index


def value_counts_of(expr: Expr) -> dict[str, Any] | None:
    """Return the arguments of a Series' ``value_counts``, or None for any other step."""
    if type(expr) is not reductions.ValueCounts:
        return None
    return {name: expr.operand(name) for name in ("sort", "ascending", "dropna", "normalize")}


def distinct_of(expr: Expr) -> tuple[list[Any] | None, Any] | None:
    """Return the ``subset`` and ``keep`` of a ``drop_duplicates`` or a ``unique``, or else None."""
    if type(expr) is reductions.Unique:
        return None, "first"
    if type(expr) is not DropDuplicates:
        return None
    subset = expr.operand("subset")
    listed = subset if subset is None else list(subset) if is_list_like(subset) else [subset]
    return listed, expr.operand("keep")


def keeps_index(distinct: Expr) -> bool:
    return type(distinct) is DropDuplicates and not ignores_index(distinct)


class SortBy(NamedTuple):
    """The arguments of a ``sort_values``. A user's own sort function makes it not ``is_plain``."""

    labels: list[Any]
    ascending: list[bool]
    nulls_first: bool
    is_plain: bool


def sort_of(expr: Expr) -> SortBy | None:
    """Return how a ``sort_values`` orders its rows, or None for any other step."""
    if type(expr) is not SortValues:
        return None
    by, given = list(expr.by), expr.ascending
    ascending = list(given) if is_list_like(given) else [given] * len(by)
    is_plain = expr.operand("sort_function") is None and not expr.operand("sort_function_kwargs")
    is_valid = len(ascending) == len(by) and expr.na_position in ("first", "last")
    return SortBy(by, ascending, expr.na_position == "first", is_plain and is_valid)


def partitions_as_written(expr: Expr) -> int:
    """Return a step's number of partitions. A sort isn't sampled for that."""
    return int(expr._npartitions_input if type(expr) is SortValues else expr.npartitions)


def largest_of(expr: Expr) -> tuple[int, list[Any] | None, bool] | None:
    """Return the count and labels of an ``nlargest`` or ``nsmallest``, and if it is the former."""
    if type(expr) not in (reductions.NLargest, reductions.NSmallest):
        return None
    labels = expr.operand("_columns")
    listed = labels if labels is None else list(labels) if is_list_like(labels) else [labels]
    return expr.n, listed, type(expr) is reductions.NLargest


def end_of(expr: Expr) -> tuple[int, bool] | None:
    """Return the count of a ``head`` or a ``tail``, and whether it is the latter."""
    return (expr.n, type(expr) is steps.Tail) if type(expr) in (steps.Head, steps.Tail) else None


def may_split(expr: Expr) -> bool:
    """Whether this is a ``groupby`` whose groups Dask's optimiser may spread over partitions."""
    has_choice = isinstance(expr, groupby.GroupByBase) and "split_out" in expr._parameters
    is_open = has_choice and expr.operand("split_out") is None
    return bool(is_open and not expr.operand("sort"))


def partitions_by_dask(grouped: Expr) -> int:
    """Return over how many partitions Dask's optimiser would spread those groups."""
    return int(groupby._adjust_split_out_for_group_keys(grouped.frame.npartitions, grouped.by))


def with_partitions_of(written: Expr, step: Expr) -> Expr:
    """Return a step that keeps the number of partitions which it had as it was written."""
    if not may_split(written):
        return step
    return step.substitute_parameters({"split_out": _Chosen(written.npartitions)})


class _Chosen(int):
    """A ``split_out`` that the user didn't give."""


def is_split(expr: Expr) -> bool:
    """Whether this is a ``groupby`` whose number of partitions was chosen for the user."""
    has_choice = isinstance(expr, groupby.GroupByBase) and "split_out" in expr._parameters
    return has_choice and isinstance(expr.operand("split_out"), _Chosen)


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
