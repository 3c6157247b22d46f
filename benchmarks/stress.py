"""Joins that must finish on workers of 1 GiB: a hot key, five times their memory, a lost worker."""

import argparse
import json
import math
import os
import signal
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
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


def _checked_join(data: Data, root: Path, strategy: str) -> Any:
    """Run the join once, and return its lazy frame."""
    folder, answer = data.prepare(root)
    joined = djoin.join(folder / "left", folder / "right", "key", strategy=strategy)
    found = joined.map_partitions(_totals, meta=_totals(joined._meta)).compute().sum()
    if found["rows"] != answer[0] or not math.isclose(found["sum"], answer[1], rel_tol=1e-9):
        sys.exit(f"Wrong answer: {found.tolist()}, not {answer}")
    return joined


def run(client: Client, data: Data, root: Path, strategy: str) -> float:
    """The median of the runs after the first."""
    data.prepare(root)
    workers, times = set(client.nthreads()), []
    for _ in range(1 + WARM_RUNS):
        start = time.perf_counter()
        with djoin.track() as tracked:
            joined = _checked_join(data, root, strategy)
        times.append(time.perf_counter() - start)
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


def lose_a_worker(data: Data, root: Path) -> None:
    """Time a shuffle on four workers, and again with one killed when 80% of that time has passed.

    Dask starts a new worker in its place, as a cluster of spot machines would.
    """
    data.prepare(root)
    with cluster(n_workers=4, memory_limit="1 GiB") as client:

        def timed(kill_after: float | None = None) -> float:
            client.wait_for_workers(4)
            victim = min(client.run(os.getpid).values())
            killer = threading.Timer(kill_after or 0, os.kill, (victim, signal.SIGKILL))
            start = time.perf_counter()
            if kill_after is not None:
                killer.start()
            _checked_join(data, root, "shuffle")
            seconds = time.perf_counter() - start
            killer.cancel()
            if kill_after is not None and seconds < kill_after:
                sys.exit("The join ended before the kill. Run this on a quiet machine.")
            return seconds

        timed()
        calm = statistics.median(timed() for _ in range(WARM_RUNS))
        disturbed = []
        for _ in range(WARM_RUNS):
            disturbed.append(timed(kill_after=0.8 * calm))
            timed()  # So that the new worker has loaded its kernels.
    seconds = statistics.median(disturbed)
    print(
        f"{5 * data.right_files}M rows, {dask.config.get('djoin.exchange')}: {calm:.1f} s, and "
        f"{seconds:.1f} s with one of four workers killed, {seconds / calm:.2f} times as long "
        f"(each run: {', '.join(f'{x:.1f}' for x in disturbed)} s)",
        flush=True,
    )


def main() -> None:
    jobs = ("skew", "large", "growth", "kill")
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument(
        "--exchanges", nargs="+", default=("storage", "p2p"), help="For growth and kill."
    )
    parser.add_argument("--directory", help="The storage exchange's. By default, under --data.")
    parser.add_argument("--rows", type=int, default=100, help="Millions, for growth and kill.")
    args = parser.parse_args()
    directory, files = args.directory or args.data / "exchange", max(1, args.rows // 5)
    exchanges = [
        {"djoin.exchange": name, "djoin.exchange-directory": directory} for name in args.exchanges
    ]
    with cluster(memory_limit="1 GiB") as client:
        if "skew" in args.jobs:
            even, skewed = (run(client, Data(8, hot), args.data, "auto") for hot in (0, 0.6))
            print(f"  The hot key takes {skewed / even:.2f} times as long.")
        for strategy in ("shuffle", "merge") if "large" in args.jobs else ():
            tenth = run(client, Data(6, sorted=True), args.data, strategy)
            whole = run(client, Data(60, sorted=True), args.data, strategy)
            print(f"  Ten times the rows take {whole / tenth:.1f} times as long.")
        for settings in exchanges if "growth" in args.jobs else ():
            with dask.config.set(settings):
                third = run(client, Data(files, sorted=True), args.data, "shuffle")
                whole = run(client, Data(3 * files, sorted=True), args.data, "shuffle")
            name = settings["djoin.exchange"]
            print(f"  With {name}, three times the rows take {whole / third:.2f} times as long.")
    for settings in exchanges if "kill" in args.jobs else ():
        with dask.config.set(settings):
            lose_a_worker(Data(files, sorted=True), args.data)


if __name__ == "__main__":
    main()
