"""One function per engine, from files to the answer. Each imports only its own library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CORES = 2

# The row count, the sums of amount * age and ts, and the total length of email and action.
Answer = tuple[float, ...]


def _summarise(part: Any) -> Any:
    import pandas as pd

    totals = {
        "rows": len(part),
        "spent": float((part["amount"] * part["age"]).sum()),
        "ts": int(part["ts"].sum()),
        "email": int(part["email"].str.len().sum()),
        "action": int(part["action"].str.len().sum()),
    }
    return pd.DataFrame([totals])


def _consume(joined: Any) -> Answer:
    totals = joined.map_partitions(_summarise, meta=_summarise(joined._meta).iloc[:0]).compute()
    return tuple(totals[name].sum().item() for name in totals)


def with_djoin(folder: Path, strategy: str) -> Answer:
    import djoin

    return _consume(djoin.join(folder / "activity", folder / "users", "user_id", strategy=strategy))


def with_djoin_tracked(folder: Path, strategy: str) -> Answer:
    import djoin

    with djoin.track():
        return with_djoin(folder, strategy)


def with_dask(folder: Path, strategy: str) -> Answer:
    import dask.dataframe as dd

    activity, users = (dd.read_parquet(folder / name) for name in ("activity", "users"))
    return _consume(activity.merge(users, on="user_id"))


def with_duckdb(folder: Path, strategy: str) -> Answer:
    import duckdb

    query = """
        select count(*), sum(amount * age), sum(ts), sum(length(email)), sum(length(action))
        from read_parquet(?) join read_parquet(?) using (user_id)
    """
    paths = [str(folder / name / "*.parquet") for name in ("activity", "users")]
    connection = duckdb.connect(config={"threads": CORES})
    connection.execute("set enable_progress_bar = false")
    return tuple(connection.execute(query, paths).fetchall()[0])


def with_polars(folder: Path, strategy: str) -> Answer:
    import polars as pl

    activity, users = (
        pl.scan_parquet(folder / name / "*.parquet") for name in ("activity", "users")
    )
    lengths = [pl.col(name).str.len_chars().cast(pl.Int64).sum() for name in ("email", "action")]
    totals = pl.len(), (pl.col("amount") * pl.col("age")).sum(), pl.col("ts").sum(), *lengths
    return tuple(
        activity.join(users, on="user_id").select(totals).collect(engine="streaming").row(0)
    )


@contextmanager
def on_threads() -> Iterator[None]:
    yield


def cluster(**options: Any) -> Any:
    from distributed import Client

    options |= {"n_workers": CORES, "threads_per_worker": 1, "silence_logs": 50}
    return Client(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options)


@dataclass(frozen=True)
class Engine:
    run: Callable[[Path, str], Answer]
    setting: Callable[[], Any] = on_threads


ENGINES = {
    "djoin cluster": Engine(with_djoin, cluster),
    "dask cluster": Engine(with_dask, cluster),
    "djoin threads": Engine(with_djoin),
    "duckdb": Engine(with_duckdb),
    "polars": Engine(with_polars),
}
