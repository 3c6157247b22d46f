"""The share of TPC-H's task time that holds the GIL, which bounds what more threads can gain."""

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.tpch import data
from benchmarks.tpch.engines import ALL, with_djoin


def _warm_run(folder: Path, name: str) -> None:
    with_djoin(folder, name)


def _run(folder: Path, names: list[str]) -> None:
    import dask

    dask.config.set(scheduler="sync")  # With one thread, no sample is of a wait for the GIL.
    for name in names:
        with_djoin(folder, name)
        _warm_run(folder, name)


def _samples(*options: str) -> int:
    """Run the queries under py-spy, and return its number of samples in warm runs' tasks."""
    with tempfile.NamedTemporaryFile("r") as stacks:
        spy = [Path(sysconfig.get_path("scripts"), "py-spy"), "record", *options]
        spy += ["--rate", "100", "--format", "raw", "--output", stacks.name]
        job = [sys.executable, "-m", "benchmarks.gil", "--sampled", *sys.argv[1:]]
        # py-spy sometimes fails to collect a child that has ended, after it has saved the samples.
        subprocess.run([*spy, "--", *job], stdout=subprocess.DEVNULL, check=False)
        lines = (x for x in stacks if "_warm_run" in x and "execute_task" in x)
        return sum(int(line.rpartition(" ")[2]) for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gil", description=__doc__)
    parser.add_argument("--queries", nargs="+", choices=ALL, default=list(ALL))
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[1] / "data")
    parser.add_argument("--sampled", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    folder = data.SHUFFLED.prepare(args.data, 2.0)
    if args.sampled:
        _run(folder, args.queries)
    else:
        held, total = _samples("--gil"), _samples("--idle")
        print(f"{held:,} of {total:,} samples hold the GIL: {held / total:.1%}")


if __name__ == "__main__":
    main()
