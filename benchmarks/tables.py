"""The time of an upsert, against pyiceberg's own and against writing the whole table again.

Half of the changes replace a row, and half add one. Each run starts from a fresh table. It also
times 200 appends against 20, which would be a ratio of 10 if each cost the same.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.transforms import BucketTransform

import djoin

ACTIONS = pa.array(["view", "click", "buy", "return"])


def table_of(keys: Any, seed: int) -> pa.Table:
    rng, ids = np.random.default_rng(seed), pa.array(keys)
    return pa.table(
        {
            "id": ids,
            "amount": rng.random(len(keys)),
            "action": ACTIONS.take(rng.integers(0, len(ACTIONS), len(keys))),
            "email": pc.binary_join_element_wise(ids.cast(pa.string()), "example.com", "@"),
        }
    )


def tables(rows: int, changed: int) -> tuple[pa.Table, pa.Table, tuple[int, float]]:
    """Return the stored rows, the changes, and the row count and sum that the upsert gives."""
    keys = np.random.default_rng(0).permutation(rows + changed // 2)
    stored, changes = table_of(keys[:rows], 1), table_of(keys[-changed:], 2)
    amounts = stored["amount"].to_numpy()[: len(keys) - changed], changes["amount"].to_numpy()
    return stored, changes, (len(keys), float(sum(map(np.sum, amounts))))


def require(table: Any, answer: tuple[int, float]) -> None:
    amounts = djoin.read(table, columns=["amount"]).amount.compute()
    if len(amounts) != answer[0] or not np.isclose(amounts.sum(), answer[1], rtol=1e-10):
        raise SystemExit(f"Wrong answer: {len(amounts), amounts.sum()}, not {answer}")


def compare(title: str, runs: Mapping[str, Callable[[], float]], repeats: int) -> None:
    """Run timed functions by turns. Print the first's median beside each other's, once warm."""
    rounds = [[run() for run in runs.values()] for _ in range(1 + repeats)][1:]
    ours, *others = (statistics.median(times) for times in zip(*rounds, strict=True))
    first, *names = runs
    for name, theirs in zip(names, others, strict=True):
        print(f"{title}: {first} {ours:.2f} s, {name} {theirs:.2f} s, ratio {ours / theirs:.3f}")


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def iceberg(folder: Path, repeats: int) -> None:
    stored, changes, answer = tables(1_000_000, 20_000)
    catalog = load_catalog("bench", uri=f"sqlite:///{folder}/catalog.db", warehouse=str(folder))
    catalog.create_namespace("db")

    def run(upsert: Callable[[Any], object]) -> float:
        table = catalog.create_table("db.t", stored.schema)
        with table.update_spec() as spec:
            spec.add_field("id", BucketTransform(8))
        table.append(stored)
        seconds = timed(lambda: upsert(table))
        require(table, answer)
        catalog.purge_table("db.t")
        return seconds

    runs = {
        "djoin": lambda: run(lambda table: djoin.upsert(table, changes)),
        "pyiceberg": lambda: run(lambda table: table.upsert(changes, ["id"])),
    }
    compare("20,000 rows into an Iceberg table of 1M", runs, repeats)


def dataset(folder: Path, repeats: int) -> None:
    stored, changes, answer = tables(20_000_000, 1_000_000)
    first, table = folder / "first", folder / "table"
    djoin.write(stored, first, on="id", partitioner=djoin.HashPartitioner(32))
    pq.write_table(changes, folder / "changes.parquet")
    del stored

    def upsert() -> float:
        shutil.copytree(first, table)
        seconds = timed(lambda: djoin.upsert(table, folder / "changes.parquet"))
        require(table, answer)
        shutil.rmtree(table)
        return seconds

    def rewrite() -> float:
        seconds = timed(lambda: djoin.write(first, table))  # With no shuffle.
        shutil.rmtree(table)
        return seconds

    compare("1M rows into a dataset of 20M", {"upsert": upsert, "rewrite": rewrite}, repeats)


def appends(folder: Path, repeats: int) -> None:
    rows, table = table_of(np.arange(1000), 1), folder / "table"

    def run(count: int) -> float:
        djoin.write(rows, table, on="id", partitioner=djoin.HashPartitioner(4))
        seconds = sum(timed(lambda: djoin.write(rows, table, append=True)) for _ in range(count))
        require(table, ((count + 1) * len(rows), (count + 1) * pc.sum(rows["amount"]).as_py()))
        shutil.rmtree(table)
        return seconds

    runs = {"200 appends": lambda: run(200), "20 appends": lambda: run(20)}
    compare("1,000 rows at a time into 4 buckets", runs, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for job in (iceberg, dataset, appends):
        with tempfile.TemporaryDirectory() as folder:
            job(Path(folder), args.repeats)


if __name__ == "__main__":
    main()
