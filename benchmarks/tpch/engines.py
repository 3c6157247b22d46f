"""One function per engine, from TPC-H's files to a query's answer."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.engines import CORES, cluster
from benchmarks.tpch.data import TABLES
from benchmarks.tpch.queries import QUERIES
from benchmarks.tpch.shapes import SHAPES, Frame

ALL = SHAPES | QUERIES


def lazy_by_djoin(folder: Path, name: str, order: Sequence[str] | None = None) -> Frame:
    import djoin

    def join(
        left: Frame,
        right: Frame,
        left_on: Any,
        right_on: Any,
        how: str = "inner",
        differing: str = "",
    ) -> Frame:
        condition = f"{differing}_x != {differing}_y" if differing else None
        keys = {"left_on": left_on, "right_on": right_on}
        return djoin.join(left, right, how=how, condition=condition, **keys)

    query = replace(SHAPES[name], order=order) if order else ALL[name]
    return query.frame(lambda table: djoin.read(folder / table), join)


def with_djoin(folder: Path, name: str, order: Sequence[str] | None = None) -> Any:
    return lazy_by_djoin(folder, name, order).compute()


def with_dask(folder: Path, name: str) -> Any:
    import dask.dataframe as dd

    def join(
        left: Frame,
        right: Frame,
        left_on: Any,
        right_on: Any,
        how: str = "inner",
        differing: str = "",
    ) -> Frame:
        keys = {"left_on": left_on, "right_on": right_on}
        if differing:  # Dask has no condition, so this goes by each key's lowest and highest.
            ends = right.groupby(right_on)[differing].agg(["min", "max"]).reset_index()
            both = left.merge(ends, "left", **keys)
            differs = (both["min"] < both[differing]) | (both["max"] > both[differing])
            return both[differs if how == "semi" else ~differs][list(left.columns)]
        if how == "anti":  # Dask has none.
            both = left.merge(right.drop_duplicates(), "left", **keys)
            return both[both[right_on].isna()][list(left.columns)]
        return left.merge(right, "leftsemi" if how == "semi" else how, **keys)

    return ALL[name].frame(lambda table: dd.read_parquet(folder / table), join).compute()


def with_duckdb(folder: Path, name: str) -> Any:
    import duckdb

    connection = duckdb.connect(config={"threads": CORES})
    connection.execute("set enable_progress_bar = false")
    for table in (table for table in TABLES if table in ALL[name].sql):
        connection.read_parquet(str(folder / table / "*.parquet")).create_view(table)
    return connection.sql(ALL[name].sql).to_arrow_table()


def with_polars(folder: Path, name: str) -> Any:
    import polars as pl

    tables = {table: pl.scan_parquet(folder / table / "*.parquet") for table in TABLES}
    return pl.SQLContext(tables).execute(SHAPES[name].sql).collect(engine="streaming")


# Each engine's function, and the context that it runs in.
ENGINES = {
    "duckdb": (with_duckdb, nullcontext),
    "djoin": (with_djoin, nullcontext),
    "polars": (with_polars, nullcontext),
    "djoin-cluster": (with_djoin, cluster),
    "dask-cluster": (with_dask, cluster),
}


def require_equal(found: Any, expected: Any) -> None:
    """Raise unless two engines' answers have the same rows, with sums up to their order."""

    def table(answer: Any) -> pd.DataFrame:
        frame = answer.to_pandas() if hasattr(answer, "to_pandas") else pd.DataFrame(answer)
        frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
        exact = [label for label in frame if frame[label].dtype.kind != "f"]
        return frame.sort_values(exact, ignore_index=True)

    pd.testing.assert_frame_equal(table(found), table(expected), check_dtype=False, rtol=1e-9)
