"""What Dask has found out about the files of a ``read_parquet``, and how it would read them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem

from djoin.compat import private_imports, require_attributes
from djoin.compat.expr import Expr

with private_imports():
    from dask.dataframe.dask_expr.io.parquet import ReadParquetFSSpec, ReadParquetPyarrowFS
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine
    from dask.dataframe.io.parquet.core import NONE_LABEL

require_attributes(ReadParquetPyarrowFS, "fragments", "_table_to_pandas")


class DaskPart(NamedTuple):
    """One partition: a file, its row groups or None for all, and the values of its folders."""

    location: str
    groups: Sequence[int] | None
    constants: Mapping[str, Any]


class ParquetRead(NamedTuple):
    """A read as Dask has planned it.

    Attributes
    ----------
    meta
        The labels and dtypes of all columns, of which ``columns`` are wanted: a list, one label for
        a Series, or None for all.
    levels
        The stored names of the index levels. With none, the index is the rows' numbers.
    filters
        Lists of (column, operator, value), of which a row must meet all in some list.
    is_renumbered
        Whether each partition's rows are numbered from 0, whatever range pandas recorded.
    unequal_keeps_nulls
        Whether a null passes the filter ``!=``. Dask's two readers differ in that.
    """

    fs: Any
    pieces: Sequence[DaskPart]
    meta: pd.DataFrame
    columns: Any
    levels: Sequence[str | None]
    divisions: tuple[Any, ...] | None
    filters: Sequence[Sequence[tuple[str, str, Any]]]
    is_renumbered: bool
    unequal_keeps_nulls: bool


class _ArrowFiles(ArrowFSWrapper):  # type: ignore[misc]
    """One of Arrow's file systems for fsspec. Its own wrapper can't read every range of a file."""

    def cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        with self.fs.open_input_file(path) as file:
            file.seek(start or 0)
            return bytes(file.read(None if end is None else end - (start or 0)))


def unmatched_option(read: Expr) -> str | None:
    """Return the name of an option with which only Dask's own reader can read the files."""
    options = dict(read.operand("kwargs") or {}, dtype_backend=None)
    if isinstance(read, ReadParquetFSSpec):
        options["engine"] = None if read.engine is ArrowDatasetEngine else read.engine
        if any(isinstance(part, list) and len(part) > 1 for part in read._plan["parts"]):
            options["aggregate_files"] = True
    if isinstance(read.operand("filters"), pyarrow.dataset.Expression):
        options["filters"] = True
    if isinstance(dataset := options.get("dataset"), dict) and dataset.keys() <= {"partitioning"}:
        del options["dataset"]
    return next((name for name, value in options.items() if value not in (None, {})), None)


def parquet_read(read: Expr) -> ParquetRead:
    """Return a read that has no ``unmatched_option``."""
    filters = read.operand("filters") or []
    found = (_through_fsspec if isinstance(read, ReadParquetFSSpec) else _through_arrow)(read)
    columns = read.operand("columns")
    return ParquetRead(
        **found,
        columns=columns[0] if read.operand("_series") else columns,
        divisions=tuple(read.divisions) if read.known_divisions else None,
        filters=[filters] if filters and isinstance(filters[0][0], str) else filters,
    )


def _through_fsspec(read: Expr) -> dict[str, Any]:
    info, plan, pieces = read._dataset_info, read._plan, []
    names = [partition.name for partition in info["partitions"]]
    folders = {x.path: _folder_values(x) for x in info["ds"].get_fragments()} if names else {}
    for part in () if plan["empty"] else plan["parts"]:
        location, groups, _ = (part[0] if isinstance(part, list) else part)["piece"]
        constants = {name: folders[location].get(name) for name in names}
        pieces.append(DaskPart(location, None if groups in (None, [None]) else groups, constants))
    index = info["index"] or []
    return {
        "fs": info["fs"],
        "pieces": pieces,
        "meta": info["base_meta"],
        "levels": [_stored_name(info["schema"], i, name) for i, name in enumerate(index)],
        "is_renumbered": not index,
        "unequal_keeps_nulls": True,
    }


def _stored_name(schema: pa.Schema, position: int, name: str | None) -> str | None:
    if name is not None:
        return name
    stored = (schema.pandas_metadata or {}).get("index_columns", [NONE_LABEL])[position]
    return stored if stored in schema.names else None


def _through_arrow(read: Expr) -> dict[str, Any]:
    schema, declared, index = read._dataset_info["schema"], read._meta, read._meta.index.name
    backend, strings = read.operand("kwargs").get("dtype_backend"), read.pyarrow_strings_enabled
    # Its own meta lacks the dtypes for text and decimals that its partitions have.
    empty = schema.remove_metadata().empty_table()
    meta = read._table_to_pandas(empty, index, None, backend, strings)
    labels = read._dataset_info["base_meta"].columns
    is_local = type(read.fs) is pyarrow.fs.LocalFileSystem
    return {
        "fs": LocalFileSystem() if is_local else _ArrowFiles(read.fs),
        "pieces": [DaskPart(x.path, None, _folder_values(x)) for x in read.fragments],
        "meta": meta[[label for label in meta.columns if label in labels]],
        "levels": [] if declared.index.name is None else [index],
        "is_renumbered": index is None,
        "unequal_keeps_nulls": False,
    }


def _folder_values(fragment: Any) -> dict[str, Any]:
    return dict(pyarrow.dataset.get_partition_keys(fragment.partition_expression))
