"""Joins that must finish on two workers of 1 GiB: a hot key, and five times their memory."""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import djoin
from benchmarks.engines import cluster

FILE_ROWS = 1_000_000  # A key and four floats: 40 MB in memory.
WARM_RUNS = 3


@dataclass(frozen=True)
class Data:
    right_files: int  # The left side has four times as many.
    hot: float = 0
    sorted: bool = False

    def prepare(self, root: Path) -> tuple[Path, list[float]]:
        """The folder, and the row count and sum of a * w, worked out as the files are made."""
        folder = root / f"stress-{self.right_files}-{self.hot:g}-{self.sorted}"
        if not (folder / "answer.json").exists():
            answer = np.sum(list(self._write(folder)), axis=0)
            (folder / "answer.json").write_text(json.dumps(answer.tolist()))
        return folder, json.loads((folder / "answer.json").read_text())

    def _write(self, folder: Path) -> Iterator[tuple[int, float]]:
        rng, keys = np.random.default_rng(0), self.right_files * FILE_ROWS
        weights = rng.random(keys)

        def write(side: str, i: int, columns: dict[str, np.ndarray], others: str) -> None:
            (folder / side).mkdir(parents=True, exist_ok=True)
            table = pa.table(columns | {name: rng.random(FILE_ROWS) for name in others})
            pq.write_table(table, folder / side / f"{i:04}.parquet", use_dictionary=False)

        order = np.arange(keys) if self.sorted else rng.permutation(keys)
        for i, part in enumerate(np.split(order, self.right_files)):
            write("right", i, {"key": part, "w": weights[part]}, "xyz")
        for i in range(4 * self.right_files):
            if self.sorted:
                part = np.sort(rng.integers(0, FILE_ROWS // 4, FILE_ROWS)) + i * FILE_ROWS // 4
            else:
                part = rng.integers(0, keys, FILE_ROWS) * (rng.random(FILE_ROWS) >= self.hot)
            amounts = rng.random(FILE_ROWS)
            write("left", i, {"key": part, "a": amounts}, "bcd")
            yield FILE_ROWS, float(amounts @ weights[part])


def _totals(part: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"rows": [len(part)], "sum": [float((part.a * part.w).sum())]})


def run(client: Client, data: Data, root: Path, strategy: str) -> float:
    """The median of the runs after the first."""
    folder, answer = data.prepare(root)
    workers, times = set(client.nthreads()), []
    for _ in range(1 + WARM_RUNS):
        start = time.perf_counter()
        with djoin.track() as tracked:
            joined = djoin.join(folder / "left", folder / "right", "key", strategy=strategy)
            found = joined.map_partitions(_totals, meta=_totals(joined._meta)).compute().sum()
        times.append(time.perf_counter() - start)
        if found["rows"] != answer[0] or not math.isclose(found["sum"], answer[1], rel_tol=1e-9):
            sys.exit(f"Wrong answer: {found.tolist()}, not {answer}")
    seconds = statistics.median(times[1:])
    loads, counters = tracked.tasks.query("stage == 'join'").rows_in, tracked.counters["join"]
    print(
        f"{5 * data.right_files}M rows ({0.2 * data.right_files / 1.074:.1f} GiB), "
        f"{data.hot:.0%} hot, {djoin.explain(joined).strategy}: {seconds:.1f} s "
        f"(first run {times[0]:.1f} s), {len(workers - set(client.nthreads()))} restarts, "
        f"{counters['hot_keys']} hot keys, "
        f"largest of {len(loads)} tasks {loads.max() / loads.median():.2f} times the median",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=("skew", "large"), default=("skew", "large"))
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    args = parser.parse_args()
    with cluster(memory_limit="1 GiB") as client:
        if "skew" in args.jobs:
            even, skewed = (run(client, Data(8, hot), args.data, "auto") for hot in (0, 0.6))
            print(f"  The hot key takes {skewed / even:.2f} times as long.")
        for strategy in ("shuffle", "merge") if "large" in args.jobs else ():
            tenth = run(client, Data(6, sorted=True), args.data, strategy)
            whole = run(client, Data(60, sorted=True), args.data, strategy)
            print(f"  Ten times the rows take {whole / tenth:.1f} times as long.")


if __name__ == "__main__":
    main()
