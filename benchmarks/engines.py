"""One function per engine, from files to the answer. Each imports only its own library."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import mul
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload

CORES = 2
Answer = tuple[float, ...]


def _written(write: Callable[[str], object]) -> Answer:
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory() as folder:
        write(f"{folder}/out.parquet")
        files = (path for path in Path(folder).rglob("*.parquet") if path.is_file())
        return (sum(pq.read_metadata(path).num_rows for path in files),)


def _summarise(part: Any, sums: Sequence[Sequence[str]], texts: Sequence[str]) -> Any:
    import pandas as pd

    totals = [reduce(mul, (part[name] for name in names)).sum() for names in sums]
    totals += [part[name].str.len().sum() for name in texts]
    return pd.DataFrame([[len(part), *totals]], dtype=float)


def _consume(joined: Any, work: Workload) -> Answer:
    """The same for djoin and for stock Dask."""
    if work.writes:
        return _written(partial(joined.to_parquet, write_index=False))
    if len(work.steps) > 1:  # TPC-H's tables have columns that the consumer doesn't read.
        joined = joined[work.columns]
    summarise = partial(_summarise, sums=work.sums, texts=work.texts)
    return tuple(joined.map_partitions(summarise, meta=summarise(joined._meta)[:0]).compute().sum())


def with_djoin(folder: Path, work: Workload, strategy: str | None = None) -> Answer:
    return _consume(joined_by_djoin(folder, work, strategy), work)


def joined_by_djoin(folder: Path, work: Workload, strategy: str | None = None) -> Any:
    import djoin

    joined, strategy = folder / work.table, strategy or work.strategy
    for step in work.steps:
        sides = joined, folder / step.table
        if step.how == "asof":
            times = {"left_on": "time", "right_on": "since"}
            joined = djoin.join_asof(*sides, **times, by="sensor", strategy=strategy)
        elif step.how == "between":
            joined = djoin.join_between(
                *sides, "time", "since", "until", by="sensor", strategy=strategy
            )
        else:
            keys = {"left_on": step.left_on, "right_on": step.right_on}
            joined = djoin.join(*sides, **keys, how=step.how, strategy=strategy)
    return joined


def with_dask(folder: Path, work: Workload) -> Answer:
    import dask.dataframe as dd

    joined = dd.read_parquet(folder / work.table)
    for step in work.steps:
        right = dd.read_parquet(folder / step.table)
        if step.how == "asof":
            sides = joined.sort_values("time"), right.sort_values("since")
            joined = dd.merge_asof(*sides, left_on="time", right_on="since", by="sensor")
        else:
            joined = joined.merge(right, step.how, left_on=step.left_on, right_on=step.right_on)
    return _consume(joined, work)


def _sql(work: Workload, source: Callable[[str], str]) -> str:
    query = f"{source(work.table)} a"
    for step in work.steps:
        on = f"using ({', '.join(step.left_on)})"
        if step.left_on != step.right_on:
            on = f"on {step.left_on[0]} = {step.right_on[0]}"
        if step.how in ("asof", "between"):
            on = "b on a.sensor = b.sensor and time >= since"
            # These intervals don't overlap, so this is exact, and far faster than a range join.
            on += " where time < until" if step.how == "between" else ""
        how = {"asof": "asof left", "between": "asof"}.get(step.how, step.how)
        query += f" {how} join {source(step.table)} {on}"
    totals = [f"sum({' * '.join(names)})" for names in work.sums]
    totals += [f"sum(length({name}))" for name in work.texts]
    return f"select {'*' if work.writes else ', '.join(['count(*)', *totals])} from {query}"


def with_duckdb(folder: Path, work: Workload) -> Answer:
    import duckdb

    connection = duckdb.connect(config={"threads": CORES})
    connection.execute("set enable_progress_bar = false")
    for name in (work.table, *(step.table for step in work.steps)):
        connection.read_parquet(str(folder / name / "*.parquet")).create_view(name)
    result = connection.sql(_sql(work, str))
    return _written(result.to_parquet) if work.writes else tuple(result.fetchall()[0])


def with_polars(folder: Path, work: Workload) -> Answer:
    import polars as pl

    joined = pl.scan_parquet(folder / work.table / "*.parquet")
    for step in work.steps:
        right = pl.scan_parquet(folder / step.table / "*.parquet")
        keys = {"left_on": step.left_on, "right_on": step.right_on}
        joined = joined.join(right, how=step.how, coalesce=step.left_on == step.right_on, **keys)
    if work.writes:
        return _written(joined.sink_parquet)
    totals = [reduce(mul, (pl.col(x).cast(pl.Float64) for x in names)).sum() for names in work.sums]
    totals += [pl.col(name).str.len_chars().cast(pl.Int64).sum() for name in work.texts]
    return tuple(joined.select(pl.len(), *totals).collect(engine="streaming").row(0))


@contextmanager
def spark() -> Iterator[None]:
    from pyspark.sql import SparkSession

    options = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "8g",
    }
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with SparkSession.builder.master(f"local[{CORES}]").config(map=options).getOrCreate():
        yield


def with_spark(folder: Path, work: Workload) -> Answer:
    from pyspark.sql import SparkSession

    result = SparkSession.active().sql(_sql(work, lambda name: f"parquet.`{folder / name}`"))
    return _written(result.write.parquet) if work.writes else tuple(result.first())


def imported_daft() -> Any:
    """Import Daft, with its reports home turned off."""
    os.environ |= {"DO_NOT_TRACK": "true", "DAFT_ANALYTICS_ENABLED": "0", "DAFT_PROGRESS_BAR": "0"}
    os.environ["SCARF_NO_ANALYTICS"] = "true"
    import daft

    return daft


def with_daft(folder: Path, work: Workload) -> Answer:
    daft = imported_daft()
    joined = daft.read_parquet(str(folder / work.table / "*.parquet"))
    for step in work.steps:
        right = daft.read_parquet(str(folder / step.table / "*.parquet"))
        joined = joined.join(right, left_on=step.left_on, right_on=step.right_on, how=step.how)
    if work.writes:
        return _written(joined.write_parquet)
    totals = [reduce(mul, map(daft.col, names)).sum() for names in work.sums]
    totals += [daft.col(name).length().sum() for name in work.texts]
    totals.insert(0, daft.col(work.columns[0]).count("all"))
    found = joined.agg(*(total.alias(str(i)) for i, total in enumerate(totals))).to_pylist()
    return tuple(found[0].values())


def only_reading(folder: Path, work: Workload) -> Answer:
    """Decode the columns that the join needs with pyarrow, a file per thread, and drop them."""
    import pyarrow.parquet as pq

    wanted = {*work.columns, *(x for step in work.steps for x in (*step.left_on, *step.right_on))}
    wanted |= {"time", "since", *(["until"] if work.steps[0].how == "between" else [])}

    def read(path: Path) -> None:
        file = pq.ParquetFile(path)
        file.read([name for name in file.schema.names if name in wanted], use_threads=False)

    tables = work.table, *(step.table for step in work.steps)
    with ThreadPoolExecutor(CORES) as pool:
        list(
            pool.map(read, (path for name in tables for path in (folder / name).glob("*.parquet")))
        )
    return ()


def cluster(**options: Any) -> Any:
    from distributed import Client

    options = {"n_workers": CORES, "threads_per_worker": 1, "silence_logs": 50} | options
    return Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options)


@dataclass(frozen=True)
class Engine:
    run: Callable[[Path, Any], Any]
    setting: Callable[[], Any] = nullcontext
    lacks: Sequence[str] = ("asof", "between")  # Joins that aren't written for it here.
    needs: str | None = None  # An optional package.


_DJOIN = Engine(with_djoin, lacks=())
ENGINES = {
    "djoin": _DJOIN,
    "duckdb": Engine(with_duckdb, lacks=()),
    "polars": Engine(with_polars),
    "reading": Engine(only_reading, lacks=()),
    "djoin-cluster": replace(_DJOIN, setting=cluster),
    "dask-cluster": Engine(with_dask, cluster, lacks=["between"]),
    "djoin-shuffle": replace(_DJOIN, run=partial(with_djoin, strategy="shuffle")),
    "djoin-broadcast": replace(_DJOIN, run=partial(with_djoin, strategy="broadcast")),
    "daft": Engine(with_daft, needs="daft"),
    "spark": Engine(with_spark, spark, needs="pyspark"),
}
