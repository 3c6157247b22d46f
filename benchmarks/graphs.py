"""How long each strategy takes to plan and to build its graph, and what a small join moves."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import djoin
from benchmarks.engines import cluster

STRATEGIES = ("shuffle", "broadcast", "aligned", "merge")


def _part(i: int, rows: int) -> pd.DataFrame:
    return pd.DataFrame({"v": np.zeros(rows)}, pd.RangeIndex(i * rows, (i + 1) * rows, name="k"))


def _records(i: int) -> list[tuple[int]]:
    return [(i,)]


def frames(strategy: str, count: int, rows: int = 1) -> Any:
    edges = list(range(0, (count + 1) * rows, rows))
    left, right = (
        dd.from_map(_part, range(count), rows=rows, divisions=edges, label=label)
        for label in ("left", "right")
    )
    claim = djoin.RangePartitioner(edges[1:-1]) if strategy == "aligned" else None
    return djoin.join(left, right, "k", strategy=strategy, partitioner=claim)


def bags(strategy: str, count: int) -> Any:
    left, right = (db.range(count, count).map(_records).flatten() for _ in range(2))
    claim = djoin.RangePartitioner(range(1, count)) if strategy in ("aligned", "merge") else None
    return djoin.join(left, right, 0, strategy=strategy, partitioner=claim)


def timed(label: str, make: Any, *args: Any) -> None:
    start = time.perf_counter()
    result = make(*args)
    graph = (result.optimize() if isinstance(result, dd.DataFrame) else result).__dask_graph__()
    tasks = sum(str(key[0]).startswith("djoin") for key in graph)
    print(f"  {label:<20}{time.perf_counter() - start:6.1f} s{tasks:12,} tasks", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.graphs", description=__doc__)
    parser.add_argument("--partitions", nargs="+", type=int, default=[1000, 10_000])
    with cluster():
        for count in parser.parse_args().partitions:
            print(f"{count:,} by {count:,} partitions")
            for kind in (frames, bags):
                for strategy in STRATEGIES:
                    timed(f"{kind.__name__}, {strategy}", kind, strategy, count)
            with tempfile.TemporaryDirectory() as folder:
                for i in range(count):
                    pq.write_table(pa.table({"k": [i]}), Path(folder, f"{i:06}.parquet"))
                timed("Parquet files, auto", djoin.join, folder, folder)
        print("Two sides of 16 partitions and 25.6 MB each")
        for strategy in STRATEGIES:
            with djoin.track() as run:
                len(frames(strategy, 16, 100_000).compute())
            moved = (
                run.counters["join"][f"{how}_bytes"] / 1e6 for how in ("shuffled", "broadcast")
            )
            print("  {:<20}{:6.1f} MB shuffled{:6.1f} MB broadcast".format(strategy, *moved))


if __name__ == "__main__":
    main()
