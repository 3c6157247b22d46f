"""One function per engine, from TPC-H's files to a query's answer."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.engines import CORES, Engine, cluster, imported_daft, spark
from benchmarks.tpch.data import TABLES
from benchmarks.tpch.queries import QUERIES, Join, Read
from benchmarks.tpch.shapes import SHAPES, Frame
from benchmarks.tpch.sql import SQL

ALL = {name: shape.sql for name, shape in SHAPES.items()} | SQL


def frame_of(name: str, read: Read, merge: Join, order: Sequence[str] | None = None) -> Frame:
    def join(left: Frame, right: Frame, left_on: Any, right_on: Any, how: str = "inner") -> Frame:
        return merge(left, right, how=how, left_on=left_on, right_on=right_on)

    if name in QUERIES:
        return QUERIES[name](read, join)
    return replace(SHAPES[name], order=order or SHAPES[name].order).frame(read, join)


def lazy_by_djoin(folder: Path, name: str, order: Sequence[str] | None = None) -> Frame:
    import djoin

    return frame_of(name, lambda table: djoin.read(folder / table), djoin.join, order)


def with_djoin(folder: Path, name: str, order: Sequence[str] | None = None) -> Any:
    return lazy_by_djoin(folder, name, order).compute()


def with_dask(folder: Path, name: str) -> Any:
    return frame_of(name, lambda table: dd.read_parquet(folder / table), dd.merge).compute()


def with_acceleration(folder: Path, name: str) -> Any:
    import djoin

    with djoin.accelerate():
        return with_dask(folder, name)


def _read_by(name: str) -> list[str]:
    return [table for table in TABLES if re.search(rf"\b{table}\b", ALL[name])]


def with_duckdb(folder: Path, name: str) -> Any:
    import duckdb

    connection = duckdb.connect(config={"threads": CORES})
    connection.execute("set enable_progress_bar = false")
    for table in _read_by(name):
        connection.read_parquet(str(folder / table / "*.parquet")).create_view(table)
    return connection.sql(ALL[name]).to_arrow_table()


def with_polars(folder: Path, name: str) -> Any:
    import polars as pl

    tables = {table: pl.scan_parquet(folder / table / "*.parquet") for table in _read_by(name)}
    return pl.SQLContext(tables).execute(ALL[name]).collect(engine="streaming")


def with_daft(folder: Path, name: str) -> Any:
    daft = imported_daft()
    tables = {x: daft.read_parquet(str(folder / x / "*.parquet")) for x in _read_by(name)}
    # Daft gives a time's literal a zone, and wants an ``else`` in each ``case``.
    sql = re.sub(r"(?:timestamp|date) ('.*?')", r"cast(date \1 as timestamp)", ALL[name])
    return daft.sql(sql.replace("then 1 end", "then 1 else null end"), **tables).to_arrow()


def with_spark(folder: Path, name: str) -> Any:
    from pyspark.sql import SparkSession

    session = SparkSession.active()
    for table in _read_by(name):
        session.read.parquet(str(folder / table)).createOrReplaceTempView(table)
    return session.sql(ALL[name]).toArrow()


ENGINES = {
    "duckdb": Engine(with_duckdb),
    "djoin": Engine(with_djoin),
    "accelerate": Engine(with_acceleration),
    "polars": Engine(with_polars),
    "djoin-cluster": Engine(with_djoin, cluster),
    "dask-cluster": Engine(with_dask, cluster),
    "daft": Engine(with_daft, needs="daft"),
    "spark": Engine(with_spark, spark, needs="pyspark"),
}


def require_equal(found: Any, expected: Any, name: str) -> None:
    """Raise unless an answer has the rows of DuckDB's, in an order that the query allows.

    Sums of floats may differ by their rounding. Decimals must be equal.
    """

    def table(answer: Any) -> pd.DataFrame:
        answer = pa.table(answer).to_pandas() if hasattr(answer, "to_pandas") else answer
        frame = pd.DataFrame([answer] if np.isscalar(answer) else answer)
        frame = frame.reset_index(allow_duplicates=True, drop=not any(frame.index.names))
        return frame.set_axis(expected.column_names, axis=1)

    found, wanted = table(found), table(expected)
    compare = partial(pd.testing.assert_frame_equal, check_dtype=False, rtol=1e-9)
    exact = [label for label in wanted if wanted[label].dtype.kind != "f"]
    compare(*(frame.sort_values(exact, ignore_index=True) for frame in (found, wanted)))
    ordered_by = [w for w in re.findall(r"\w+", ALL[name].partition("order by")[2]) if w in wanted]
    compare(found[ordered_by], wanted[ordered_by])
