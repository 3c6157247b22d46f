"""Run TPC-DS's queries on each engine in turn, check djoin's answers, and print ratios."""

import argparse
import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.engines import cluster
from benchmarks.tpcds.data import TABLES
from benchmarks.tpcds.engines import (
    are_equal,
    with_acceleration,
    with_dask,
    with_djoin,
    with_polars,
)

# BenchBox's other queries use parts of pandas that Dask lacks.
QUERIES = (
    *(1, 3, 4, 7, 8, 11, 17, 24, 25, 26, 29, 30, 31, 33, 34, 38, 42, 43, 45, 47, 50, 52, 53, 55),
    *(56, 57, 60, 62, 63, 64, 65, 66, 71, 73, 74, 75, 76, 78, 79, 81, 83, 84, 85, 87, 88, 90, 91),
    *(93, 96, 99),
)
ENGINES = {
    "djoin": with_djoin,
    "accelerate": with_acceleration,
    "polars": with_polars,
    "djoin-cluster": with_djoin,
    "accelerate-cluster": with_acceleration,
    "dask-cluster": with_dask,
}
RATIOS = {
    "time against Polars": ("djoin", "polars"),
    "times as fast as stock Dask": ("dask-cluster", "djoin-cluster"),
    "accelerate's time against djoin.join": ("accelerate", "djoin"),
    "the same on the cluster": ("accelerate-cluster", "djoin-cluster"),
    "accelerate, times as fast as stock Dask": ("dask-cluster", "accelerate-cluster"),
}
_ENOUGH_SECONDS = 3  # Of warm runs, after which an engine repeats no more.


def _timed(run: Callable[[], Any], repeats: int) -> tuple[Any, float]:
    """Return the answer, and the median time of the runs after the first."""
    times: list[float] = []
    while len(times) <= repeats and sum(times[1:]) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
    return answer, statistics.median(times[1:] or times)


def _verdict(folder: Path, number: int, answers: dict[str, Any]) -> str:
    """Say how djoin's answers compare with those of the other engines that gave one."""
    ours = [answer for name, answer in answers.items() if name.startswith("djoin")]
    others = {
        name: answer for name, answer in answers.items() if name in ("polars", "dask-cluster")
    }
    equal = [name for name, x in others.items() if ours and all(are_equal(y, x) for y in ours)]
    verdict = f"equals {' and '.join(equal)}" if equal else "equals no other"
    if ours and "dask-cluster" in others.keys() - equal:
        again = with_djoin(folder, number, nulls_equal=True)
        same = are_equal(again, others["dask-cluster"])
        verdict += f", {'and' if same else 'but not'} dask-cluster with nulls_equal"
    accelerated = [answer for name, answer in answers.items() if name.startswith("accelerate")]
    if accelerated and (stock := others.get("dask-cluster")) is not None:
        same = all(are_equal(answer, stock) for answer in accelerated)
        verdict += f", accelerate {'equals' if same else 'differs from'} dask-cluster"
    return verdict


def compare(folder: Path, numbers: list[int], engines: list[str], repeats: int) -> None:
    answers: dict[int, dict[str, Any]] = defaultdict(dict)
    seconds: dict[int, dict[str, float]] = defaultdict(dict)
    failures = defaultdict(list)
    # The scheduler runs in this process, and would slow the engines that don't use it.
    for on_cluster in (False, True):
        names = [name for name in engines if ("cluster" in name) == on_cluster]
        with cluster() if on_cluster and names else nullcontext():
            for number, name in product(numbers, names):
                try:
                    found = _timed(partial(ENGINES[name], folder, number), repeats)
                    answers[number][name], seconds[number][name] = found
                except Exception as error:
                    failures[number].append(f"{name} fails with {type(error).__name__}")
    ratios = defaultdict(list)
    for number in numbers:
        figures = seconds[number]
        for what, (first, second) in RATIOS.items():
            if first in figures and second in figures:
                figures[what] = figures[first] / figures[second]
                ratios[what].append(figures[what])
        words = [f"{name} {value:.2f}" for name, value in figures.items()]
        words += [*failures[number], _verdict(folder, number, answers[number])]
        print(f"Q{number:<3}", ", ".join(words), flush=True)
    for what, values in ratios.items():
        mean, spread = statistics.geometric_mean(values), f"{min(values):.2f} to {max(values):.2f}"
        print(f"{what}, geometric mean of {len(values)} queries: {mean:.2f} ({spread})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tpcds", description=__doc__)
    parser.add_argument("--queries", nargs="+", type=int, default=list(QUERIES))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--scale", type=float, default=3.0, help="TPC-DS's scale factor")
    parser.add_argument("--repeats", type=int, default=3, help="the most warm runs of each")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[1] / "data")
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # Dask warns of many things in these queries.
    compare(TABLES.prepare(args.data, args.scale), args.queries, args.engines, args.repeats)


if __name__ == "__main__":
    main()
