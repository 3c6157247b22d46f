"""What counting costs in CPU time: the same job tracked, observed and with neither, by turns."""

import argparse
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from operator import truediv
from pathlib import Path
from typing import Any

import dask

import djoin
from benchmarks import engines
from benchmarks.tpch import data
from benchmarks.tpch import engines as tpch_engines
from benchmarks.tpch.shapes import SHAPES
from benchmarks.workloads import WORKLOADS


def cpu_seconds(client: Any) -> float:
    """The CPU time so far of this process, which holds the scheduler, and of any workers."""
    return time.process_time() + (sum(client.run(time.process_time).values()) if client else 0)


# Without ``reorder`` a pipeline would get another plan, which isn't tracking's cost.
WAYS: dict[str, Callable[[], Any]] = {
    "neither": lambda: dask.config.set({"djoin.observe": False}),
    "observed": nullcontext,
    "tracked": partial(djoin.track, reorder=True),
}


def ratios(
    job: Callable[[], object], client: Any, rounds: int, ways: Sequence[str]
) -> dict[str, list[float]]:
    """Each way's CPU time over that with neither. Their order rotates, so that drift cancels."""
    seconds: dict[str, list[float]] = {way: [] for way in ("neither", *ways)}
    order = deque(seconds)
    for _ in range(rounds + 1):
        order.rotate()
        for way in order:
            start = cpu_seconds(client)
            with WAYS[way]():
                job()
            seconds[way].append(cpu_seconds(client) - start)
    _, *plain = seconds.pop("neither")  # The first round warms up.
    return {way: list(map(truediv, own[1:], plain)) for way, own in seconds.items()}


def job_of(name: str, folder: Path, scale: float) -> Callable[[], object]:
    if name in SHAPES:
        return partial(tpch_engines.with_djoin, data.SHUFFLED.prepare(folder, 2.0 * scale), name)
    return partial(engines.with_djoin, WORKLOADS[name].prepare(folder, scale), WORKLOADS[name])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tracking", description=__doc__)
    usual = ["lookup", "shuffle", "shape5", "star"]
    parser.add_argument("--workloads", nargs="+", choices=[*WORKLOADS, *SHAPES], default=usual)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--ways", nargs="+", choices=list(WAYS)[1:], default=list(WAYS)[1:])
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    args = parser.parse_args()
    for name in args.workloads:
        job = job_of(name, args.data, args.scale)
        for where, setting in (("threads", nullcontext), ("cluster", engines.cluster)):
            # Only a cluster observes.
            if not (ways := [x for x in args.ways if where == "cluster" or x == "tracked"]):
                continue
            with setting() as client:
                found = ratios(job, client, args.rounds, ways)
            for way in ways:
                low, middle, high = statistics.quantiles(found[way])
                spread = f"quartiles {low:.3f} to {high:.3f}"
                print(f"{name}, {way} on {where}: {middle:.3f} ({spread})", flush=True)


if __name__ == "__main__":
    main()
