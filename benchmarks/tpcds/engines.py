"""One function per engine, from TPC-DS's files to the answer of one of BenchBox's queries."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import dask.dataframe as dd
import pandas as pd
from benchbox.core.dataframe.context import DataFrameContextImpl
from benchbox.core.tpcds.dataframe_queries import get_tpcds_query
from benchbox.platforms.dataframe.dask_df import DaskDataFrameAdapter
from benchbox.platforms.dataframe.polars_df import PolarsDataFrameAdapter

import djoin


def _context(adapter: Any, read: Callable[[Path], Any], folder: Path) -> Any:
    """Return BenchBox's context, which opens each table when a query first asks for it."""
    context = adapter.create_context()
    get_table = context.get_table

    def opened(name: str) -> Any:
        if not DataFrameContextImpl.table_exists(context, name):
            context.register_table(name, read(folder / name))
        return get_table(name)

    context.get_table = opened
    return context


def _with_frames(read: Callable[[Path], Any], folder: Path, number: int) -> Any:
    context = _context(DaskDataFrameAdapter(use_distributed=False), read, folder)
    answer = get_tpcds_query(f"Q{number}").pandas_impl(context)
    answer = getattr(answer, "native", answer)
    return answer.compute() if isinstance(answer, dd.DataFrame) else answer


def with_dask(folder: Path, number: int) -> Any:
    return _with_frames(dd.read_parquet, folder, number)


def with_acceleration(folder: Path, number: int) -> Any:
    with djoin.accelerate():
        return with_dask(folder, number)


def with_djoin(folder: Path, number: int, **options: Any) -> Any:
    """Run the same code, with ``djoin.read`` and ``djoin.join`` in the place of Dask's calls."""

    def merge(left: Any, right: Any, how: str = "inner", **arguments: Any) -> Any:
        keyed = {} if how == "cross" else options
        return djoin.join(left, right, how=how, **arguments, **keyed)

    with mock.patch.object(dd.DataFrame, "merge", merge):
        return _with_frames(djoin.read, folder, number)


def with_polars(folder: Path, number: int) -> Any:
    import polars as pl

    context = _context(PolarsDataFrameAdapter(), lambda x: pl.scan_parquet(x / "*.parquet"), folder)
    answer = get_tpcds_query(f"Q{number}").expression_impl(context)
    answer = getattr(answer, "native", answer)
    return answer.collect(engine="streaming") if isinstance(answer, pl.LazyFrame) else answer


def are_equal(found: Any, expected: Any) -> bool:
    """Whether two answers have the same rows in any order, with floats up to rounding."""

    def table(answer: Any) -> pd.DataFrame:
        frame = answer.to_pandas() if hasattr(answer, "to_pandas") else answer
        frame = frame.set_axis(range(frame.shape[1]), axis=1).astype(object)
        frame = frame.where(frame.notna(), None).infer_objects()
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("number"), float))
        frame = frame.astype({label: float for label in frame if frame[label].isna().all()})
        return frame.loc[frame.round(3).sort_values(list(frame)).index] if len(frame) else frame

    ours, theirs = (
        table(x.reset_index(drop=True) if hasattr(x, "iloc") else x) for x in (found, expected)
    )
    try:
        pd.testing.assert_frame_equal(
            ours.reset_index(drop=True), theirs.reset_index(drop=True), check_dtype=False, rtol=1e-6
        )
    except AssertionError:
        return False
    return True
