"""What ``djoin.track`` costs in CPU time: the same job with and without it, by turns."""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import djoin
from benchmarks import engines
from benchmarks.tpch import data
from benchmarks.tpch import engines as tpch_engines
from benchmarks.tpch.shapes import SHAPES
from benchmarks.workloads import WORKLOADS


def cpu_seconds(client: Any) -> float:
    """The CPU time so far of this process, which holds the scheduler, and of any workers."""
    return time.process_time() + (sum(client.run(time.process_time).values()) if client else 0)


def ratios(job: Callable[[], object], client: Any, pairs: int) -> list[float]:
    """Tracked over untracked CPU time. Which goes first alternates, so that drift cancels."""
    found = []
    for pair in range(pairs + 1):
        seconds = {}
        for tracked in (True, False)[:: 1 if pair % 2 else -1]:
            start = cpu_seconds(client)
            # Without ``reorder`` a pipeline would get another plan, which isn't tracking's cost.
            with djoin.track(reorder=True) if tracked else nullcontext():
                job()
            seconds[tracked] = cpu_seconds(client) - start
        found.append(seconds[True] / seconds[False])
    return found[1:]  # The first pair warms up.


def job_of(name: str, folder: Path, scale: float) -> Callable[[], object]:
    if name in SHAPES:
        return partial(tpch_engines.with_djoin, data.SHUFFLED.prepare(folder, 2.0 * scale), name)
    return partial(engines.with_djoin, WORKLOADS[name].prepare(folder, scale), WORKLOADS[name])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tracking", description=__doc__)
    usual = ["lookup", "shuffle", "shape5", "star"]
    parser.add_argument("--workloads", nargs="+", choices=[*WORKLOADS, *SHAPES], default=usual)
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    args = parser.parse_args()
    for name in args.workloads:
        job = job_of(name, args.data, args.scale)
        for where, setting in (("threads", nullcontext), ("cluster", engines.cluster)):
            with setting() as client:
                low, middle, high = statistics.quantiles(ratios(job, client, args.pairs))
            print(f"{name}, {where}: {middle:.3f} (quartiles {low:.3f} to {high:.3f})", flush=True)


if __name__ == "__main__":
    main()
