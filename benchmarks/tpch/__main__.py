"""Run TPC-H's queries on each engine in turn, check the answers against DuckDB's, print ratios."""

import argparse
import random
import statistics
import time
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import dask

import djoin
from benchmarks.measure import measure
from benchmarks.tpch import data
from benchmarks.tpch.engines import ALL, ENGINES, require_equal, with_djoin, with_duckdb
from benchmarks.tpch.shapes import SHAPES

_SAMPLED_ORDERS = 12


def _ratios(seconds: Mapping[str, float]) -> dict[str, float]:
    ratios, peers = {}, [seconds[name] for name in ("duckdb", "polars") if name in seconds]
    if "djoin" in seconds and peers:
        ratios["time against the peer"] = seconds["djoin"] / min(peers)
    if {"djoin-cluster", "dask-cluster"} <= seconds.keys():
        ratios["times as fast as stock Dask"] = seconds["dask-cluster"] / seconds["djoin-cluster"]
    if {"djoin", "accelerate"} <= seconds.keys():
        ratios["accelerate's time against djoin.join"] = seconds["accelerate"] / seconds["djoin"]
    for name in (name for name, engine in ENGINES.items() if engine.needs):
        if {"djoin-cluster", name} <= seconds.keys():
            ratios[f"time on the cluster against {name}"] = seconds["djoin-cluster"] / seconds[name]
    return ratios


def compare_engines(
    folder: Path, names: Sequence[str], engines: Sequence[str], repeats: int
) -> None:
    ratios: dict[tuple[str, str], list[float]] = {}
    for name in names:
        expected, seconds = with_duckdb(folder, name), {}
        for label in engines:
            engine = ENGINES[label]
            try:
                found = measure(engine.setting, partial(engine.run, folder, name), repeats)
                require_equal(found.answer, expected, name)
            except Exception as error:
                if not engine.needs:
                    raise
                print(f"{name:<8} {label} fails with {type(error).__name__}", flush=True)
                continue
            seconds[label] = found.seconds
        figures = seconds | _ratios(seconds)
        print(
            f"{name:<8}", ", ".join(f"{k} {value:.2f}" for k, value in figures.items()), flush=True
        )
        for what, ratio in _ratios(seconds).items():
            ratios.setdefault(("shapes" if name in SHAPES else "queries", what), []).append(ratio)
    for (kind, what), values in ratios.items():
        mean = statistics.geometric_mean(values)
        spread = f"{min(values):.2f} to {max(values):.2f}"
        print(f"{what}, geometric mean of {len(values)} {kind}: {mean:.2f} ({spread})")


def compare_orders(folder: Path, names: Sequence[str], repeats: int) -> None:
    """Time djoin on a sample of the orders in which a shape's inner joins can be written."""
    for name in (name for name in names if name in SHAPES and SHAPES[name].how == "inner"):
        orders, expected = list(SHAPES[name].orders()), with_duckdb(folder, name)
        sample = random.Random(0).sample(orders, min(len(orders), _SAMPLED_ORDERS))
        times: dict[Sequence[str], list[float]] = {order: [] for order in sample}
        for order in sample * (1 + repeats):
            start = time.perf_counter()
            answer = with_djoin(folder, name, order)
            times[order].append(time.perf_counter() - start)
            require_equal(answer, expected, name)
        warm = sorted((statistics.median(found[1:]), order) for order, found in times.items())
        (best, _), (worst, order) = warm[0], warm[-1]
        print(
            f"{name:<8}{len(sample)} of {len(orders)} orders: {best:.2f} to {worst:.2f} s, "
            f"ratio {worst / best:.2f}. The worst: {', '.join(order)}",
            flush=True,
        )


def count_shuffled(folder: Path, names: Sequence[str]) -> None:
    """Count what is shuffled with broadcasts off, as written and as planned."""
    for name in names:
        for reorder in (False, True):
            with (
                dask.config.set({"djoin.broadcast-fraction": 0}),
                djoin.track(reorder=reorder) as run,
            ):
                require_equal(with_djoin(folder, name), with_duckdb(folder, name), name)
            nbytes = sum(counters["shuffled_bytes"] for counters in run.counters.values())
            print(f"{name:<8}reorder={reorder}: {nbytes:,} bytes shuffled", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tpch", description=__doc__)
    parser.add_argument(
        "what", nargs="?", choices=["engines", "orders", "shuffled"], default="engines"
    )
    parser.add_argument("--queries", nargs="+", choices=ALL)
    parser.add_argument("--engines", nargs="+", choices=ENGINES)
    parser.add_argument("--scale", type=float, default=2.0, help="TPC-H's scale factor")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--as-generated", action="store_true", help="not in random row order")
    files.add_argument(
        "--decimals",
        action="store_true",
        help="the shapes on the generator's own files, with decimals and dates, without stock Dask",
    )
    parser.add_argument("--repeats", type=int, default=5, help="the most warm runs of each")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[1] / "data")
    args = parser.parse_args()
    if args.decimals:
        folder = data.generated(args.data, args.scale)
        names, engines = list(SHAPES), ["duckdb", "djoin", "polars"]
    else:
        dataset = data.AS_GENERATED if args.as_generated else data.SHUFFLED
        folder, names = dataset.prepare(args.data, args.scale), list(ALL)
        engines = [name for name, x in ENGINES.items() if x.needs is None or find_spec(x.needs)]
    names, engines = args.queries or names, args.engines or engines
    if args.what == "engines":
        compare_engines(folder, names, engines, args.repeats)
    elif args.what == "orders":
        compare_orders(folder, names, args.repeats)
    else:
        count_shuffled(folder, names)


if __name__ == "__main__":
    main()
