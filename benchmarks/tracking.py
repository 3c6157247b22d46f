"""What ``djoin.track`` costs: the same join with and without it, by turns in one process."""

import argparse
import statistics
import time
from contextlib import nullcontext
from pathlib import Path

import djoin
from benchmarks.engines import Answer, cluster, with_djoin
from benchmarks.workloads import WORKLOADS, Workload


def with_djoin_tracked(folder: Path, workload: Workload) -> Answer:
    with djoin.track():
        return with_djoin(folder, workload)


def ratios(workload: Workload, folder: Path, pairs: int) -> list[float]:
    """Tracked over untracked time. Which goes first alternates, so that drift cancels."""
    found, answers = [], set()
    for pair in range(pairs + 1):
        seconds = {}
        for run in (with_djoin, with_djoin_tracked)[:: 1 if pair % 2 else -1]:
            start = time.perf_counter()
            answers.add(run(folder, workload))
            seconds[run] = time.perf_counter() - start
        found.append(seconds[with_djoin_tracked] / seconds[with_djoin])
    if len(answers) != 1:
        raise SystemExit(f"The answers differ: {answers}")
    return found[1:]  # The first pair warms up.


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tracking", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["lookup", "shuffle"])
    parser.add_argument("--pairs", type=int, default=12)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    args = parser.parse_args()
    for name in args.workloads:
        folder = WORKLOADS[name].prepare(args.data, args.scale)
        for where, setting in (("threads", nullcontext), ("cluster", cluster)):
            with setting():
                low, middle, high = statistics.quantiles(
                    ratios(WORKLOADS[name], folder, args.pairs)
                )
            print(f"{name}, {where}: {middle:.3f} (quartiles {low:.3f} to {high:.3f})", flush=True)


if __name__ == "__main__":
    main()
