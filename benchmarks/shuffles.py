"""Time the same shuffle in more and more partitions, as a scale model of a large job."""

import argparse
import math
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any
from unittest import mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import djoin
from benchmarks.engines import cluster
from benchmarks.measure import ENOUGH_SECONDS
from djoin.plan.resources import Resources
from djoin.shuffle.exchange.storage import files, tasks
from djoin.shuffle.exchange.storage.tiles import cell_width, tiling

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


def count_requests(count: int) -> None:
    """Count a storage exchange's requests in a scale model, and work them out for 10 TB."""
    counted, by_djoin = Counter[str](), files._read

    def counting(folder: Any, ranges: Sequence[Any]) -> Any:
        counted.update(found.name.rpartition(".")[2] for found in ranges)
        return by_djoin(folder, ranges)

    # As in the large job, a tile is half an input partition, and a piece never spans two tiles.
    tile_bytes = ROWS * _ROW_BYTES // count // 2
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({"djoin.exchange": "storage", "djoin.exchange-directory": folder}),
        mock.patch.object(files, "_read", counting),
        mock.patch.object(Resources, "merge_bytes", tile_bytes),
        mock.patch.object(tasks, "_LEAST_BYTES_TO_MERGE", 1),
    ):
        shuffle(count)
    expected = _reads(2 * count, count, 2 * tile_bytes, tile_bytes)
    print(f"{2 * count:,} inputs: {counted.total():,} reads counted, {expected:,} worked out")
    for size, tile_bytes in ((2**27, 2**27), (2**30, 2**29)):
        inputs = 10**13 // size
        print(f"10 TB in {inputs:,} partitions: {_reads(inputs, inputs, size, tile_bytes):,} reads")


def _reads(inputs: int, outputs: int, input_bytes: int, tile_bytes: int) -> int:
    """Return the reads of the inputs' tables, of tiles' and outputs' pieces, and of the indexes."""
    tiles = tiling(np.full(inputs, input_bytes), outputs, tile_bytes, 1)
    groups = tiles.count // tiles.ranges
    entries = inputs * math.ceil(outputs / cell_width(outputs))
    first, second = (1 + n // files.INDEX_ENTRIES for n in (entries, outputs * groups))
    indexes = tiles.count * min(first, 2) + outputs * second
    return 2 * inputs + inputs * tiles.ranges + outputs * groups + indexes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shuffles", description=__doc__)
    parser.add_argument("--partitions", nargs="+", type=int, default=[50, 500, 2000])
    parser.add_argument("--exchanges", nargs="+", default=["p2p", "storage", "threads"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--requests", action="store_true", help="count storage's reads instead")
    args = parser.parse_args()
    if args.requests:
        count_requests(args.partitions[0])
        return
    for exchange in args.exchanges:
        compare(exchange, args.partitions, args.repeats)


if __name__ == "__main__":
    main()
