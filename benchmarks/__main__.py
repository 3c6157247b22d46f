"""Make the data, run each engine in turn, check that the answers agree, and print ratios."""

import argparse
import json
import math
import sys
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import djoin
from benchmarks.engines import ENGINES, Answer, joined_by_djoin
from benchmarks.measure import measure
from benchmarks.report import ratios
from benchmarks.workloads import WORKLOADS


def agree(ours: Answer, theirs: Answer) -> bool:
    """The row count exactly, and sums up to their order of addition."""
    sums = zip(ours, theirs, strict=True)
    return ours[0] == theirs[0] and all(math.isclose(a, b, rel_tol=1e-9) for a, b in sums)


def main() -> None:
    present = [name for name, x in ENGINES.items() if x.needs is None or find_spec(x.needs)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=present)
    parser.add_argument("--scale", type=float, default=1.0, help="times the usual rows")
    parser.add_argument("--repeats", type=int, default=5, help="the most warm runs per engine")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--save", type=Path, help="a JSON file for benchmarks.report to add to")
    args = parser.parse_args()
    print(", ".join(f"{name} {version(name)}" for name in ("djoin", "dask", "duckdb", "polars")))
    for name in args.workloads:
        work = WORKLOADS[name]
        folder = work.prepare(args.data, args.scale)
        print(f"\n{name:<18}{'warm s':>8}{'cold s':>8}{'peak GiB':>10}", flush=True)
        needless = ["djoin-shuffle", "djoin-broadcast"] if work.strategy != "auto" else []
        if len(work.steps) == 1:  # Forcing what auto picks would time the same graph again.
            needless.append(f"djoin-{djoin.explain(joined_by_djoin(folder, work)).strategy}")
        seconds: dict[str, float] = {}
        answers: dict[str, Answer] = {}
        for label in args.engines:
            engine = ENGINES[label]
            if work.steps[0].how in engine.lacks or label in needless:
                continue
            found = measure(engine.setting, partial(engine.run, folder, work), args.repeats)
            seconds[label] = round(found.seconds, 2)
            peak = found.peak_bytes / 2**30
            print(f"  {label:<16}{found.seconds:8.2f}{found.cold:8.2f}{peak:10.2f}", flush=True)
            if found.answer:
                answers[label] = found.answer
                if not agree(found.answer, next(iter(answers.values()))):
                    sys.exit(f"The answers differ: {answers}")
        for what, ratio in ratios(seconds).items():
            print(f"  {what}: {ratio:.2f}")
        if args.save:
            saved = json.loads(args.save.read_text()) if args.save.exists() else {}
            args.save.write_text(json.dumps(saved | {name: seconds}, indent=1) + "\n")


if __name__ == "__main__":
    main()
