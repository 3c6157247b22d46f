"""Time the same shuffle in more and more partitions, as a scale model of a large job."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import djoin
from benchmarks.engines import cluster
from benchmarks.measure import ENOUGH_SECONDS

ROWS = 12_000_000  # Of each side, which has a key and four floats.
_ROW_BYTES = 40
_STRIDE = 7_368_787  # A prime, by which each side has every key once, and no partition a range.


def _part(index: int, side: str, rows: int) -> pd.DataFrame:
    numbers = np.arange(index * rows, (index + 1) * rows)
    keys = (numbers * _STRIDE + len(side)) % ROWS
    return pd.DataFrame({"k": keys, **{f"{side}{i}": keys + i / 4 for i in range(4)}})


def _matches(part: pd.DataFrame) -> pd.Series:
    return pd.Series([int((part.left3 - part.right1 == 0.5).sum()), len(part)])


def shuffle(count: int) -> float:
    """Return the seconds that the join takes in so many partitions a side."""
    start = time.perf_counter()
    with dask.config.set({"djoin.partition-size": 2 * ROWS * _ROW_BYTES // count}):
        left, right = (
            dd.from_map(_part, range(count), args=(side, ROWS // count), meta=_part(0, side, 0))
            for side in ("left", "right")
        )
        result = djoin.join(left, right, "k", strategy="shuffle", npartitions=count)
        found = result.map_partitions(_matches, meta=(None, "int64")).compute()
    assert found.groupby(level=0).sum().tolist() == [ROWS, ROWS]
    return time.perf_counter() - start


def compare(exchange: str, counts: Sequence[int], repeats: int) -> None:
    setting: Any = nullcontext() if exchange == "threads" else cluster()
    with tempfile.TemporaryDirectory() as folder, setting:
        chosen = {"djoin.exchange": exchange, "djoin.exchange-directory": folder}
        with dask.config.set({} if exchange == "threads" else chosen):
            shuffle(counts[0])
            medians = []
            for count in counts:
                times: list[float] = []
                while len(times) < repeats and sum(times) < 2 * ENOUGH_SECONDS:
                    times.append(shuffle(count))
                medians.append(statistics.median(times))
                ratio = medians[-1] / medians[0]
                print(f"{exchange:<8}{count:6,}{medians[-1]:7.1f} s{ratio:6.1f} times", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shuffles", description=__doc__)
    parser.add_argument("--partitions", nargs="+", type=int, default=[50, 500, 2000])
    parser.add_argument("--exchanges", nargs="+", default=["p2p", "storage", "threads"])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for exchange in args.exchanges:
        compare(exchange, args.partitions, args.repeats)


if __name__ == "__main__":
    main()
