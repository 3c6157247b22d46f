"""Make the data, run each engine in turn, check that the answers agree, and print ratios."""

import argparse
import math
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.engines import ENGINES, Answer
from benchmarks.measure import Measurement, measure
from benchmarks.workloads import WORKLOADS, prepare


def agree(ours: Answer, theirs: Answer) -> bool:
    """Integers exactly, and float sums up to their order of addition."""
    return all(
        math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) else a == b
        for a, b in zip(ours, theirs, strict=True)
    )


def ratios(found: dict[str, Measurement]) -> list[str]:
    seconds = {name: measurement.seconds for name, measurement in found.items()}
    lines = []
    if {"djoin cluster", "dask cluster"} <= seconds.keys():
        lines.append(
            f"{seconds['dask cluster'] / seconds['djoin cluster']:.2f} times as fast as stock Dask"
        )
    peers = [seconds[name] for name in ("duckdb", "polars") if name in seconds]
    if peers and "djoin threads" in seconds:
        lines.append(f"{seconds['djoin threads'] / min(peers):.2f} times the faster peer's time")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--scale", type=float, default=1.0, help="times the usual rows")
    parser.add_argument("--repeats", type=int, default=3, help="warm runs per engine")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    args = parser.parse_args()
    print(", ".join(f"{name} {version(name)}" for name in ("djoin", "dask", "duckdb", "polars")))
    for name in args.workloads:
        workload = WORKLOADS[name]
        folder = prepare(workload, args.data, args.scale)
        print(f"\n{name:<16}{'warm s':>8}{'cold s':>8}{'peak GiB':>10}", flush=True)
        found: dict[str, Measurement] = {}
        for label in args.engines:
            engine = ENGINES[label]
            run = partial(engine.run, folder, workload.strategy)
            last = found[label] = measure(engine.setting, run, args.repeats)
            print(
                f"  {label:<14}{last.seconds:8.2f}{last.cold:8.2f}{last.peak_bytes / 2**30:10.2f}",
                flush=True,
            )
            if not agree(last.answer, found[args.engines[0]].answer):
                sys.exit(f"The answers differ: { {k: v.answer for k, v in found.items()} }")
        for line in ratios(found):
            print(f"  djoin: {line}")


if __name__ == "__main__":
    main()
