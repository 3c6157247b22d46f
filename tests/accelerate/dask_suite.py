"""Dask's own tests of merges and of Parquet, run from the installed package under ``accelerate``.

As a program, this prints the pass rates. It is also the plugin of the pytest runs that it starts.
Only a test that makes a call which djoin may take over counts, and only if Dask alone passes it.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import dask
import pytest

import djoin
from djoin.api import accelerating
from djoin.frame.accelerate import calls
from tests.processes import ROOT

FRAMES = Path(dask.__file__).parent / "dataframe"
FILES = [
    "tests/test_multi.py",
    "tests/test_merge_column_and_index.py",
    "io/tests/test_parquet.py",
    "dask_expr/tests/test_merge.py",
    "dask_expr/tests/test_merge_asof.py",
    "dask_expr/io/tests/test_parquet.py",
]
# Dask marks the test that reads a public bucket. Those of concat and melt make no merge.
SELECTION = "-m", "not network and not gpu", "-k", "not test_concat and not test_melt"
MODE, REPORTS = "DJOIN_SUITE_MODE", "DJOIN_SUITE_REPORTS"


class Outcome(NamedTuple):
    passed: bool
    calls: int
    fallbacks: list[str]
    error: str


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Accelerate a test with its fixtures, and note which calls it makes."""
    mode, item.taken, item.left = os.environ[MODE], [], []

    def spied(func, seen):
        return lambda *args, **options: seen.append(args[-1]) or func(*args, **options)

    with ExitStack() as stack:
        for owner, name, seen in (
            (accelerating, "accelerated", item.taken),
            (calls, "left_to_dask", item.left),
        ):
            stack.enter_context(mock.patch.object(owner, name, spied(getattr(owner, name), seen)))
        if mode != "stock":
            stack.enter_context(djoin.accelerate(strict=mode == "strict"))
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (report.when == "call" or report.failed) and not report.skipped:
        error = report.longreprtext[-2000:]
        with Path(os.environ[REPORTS], str(os.getpid())).open("a") as file:
            outcome = report.passed, len(item.taken), item.left, error
            print(json.dumps([item.nodeid, outcome]), file=file)
    return report


def run(mode, tests, *options):
    """Return the outcome of each of some files' tests that isn't skipped, by its id."""
    if not tests:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        (reports := Path(folder, "reports")).mkdir()
        command = [sys.executable, "-m", "pytest", "-q", "-p", __spec__.name, "--tb=short"]
        command += ["-p", "no:cacheprovider", "-c", os.devnull, f"--rootdir={FRAMES}"]
        command += [f"--confcutdir={FRAMES.parent}", *SELECTION, *options]
        env = {**os.environ, "PYTHONPATH": str(ROOT), MODE: mode, REPORTS: str(reports)}
        paths = [f"{FRAMES}/{test}" for test in tests]
        done = subprocess.run(
            [*command, *paths], cwd=folder, env=env, capture_output=True, text=True
        )
        assert done.returncode in (0, 1), done.stdout + done.stderr
        lines = [line for path in reports.iterdir() for line in path.read_text().splitlines()]
    return {test: Outcome(*outcome) for test, outcome in map(json.loads, lines)}


def outcomes(files, *options):
    """Return the outcome of each test that counts, with fallbacks."""
    found = {test: x for test, x in run("fallbacks", files, *options).items() if x.calls}
    stock = run("stock", [test for test, x in found.items() if not x.passed], *options)
    return {
        test: x for test, x in found.items() if x.passed or (test in stock and stock[test].passed)
    }


def main():
    found = outcomes(FILES, "-n", "2")
    passed = [test for test, x in found.items() if x.passed]
    # A test with no fallback runs just the same in strict mode.
    strict = run("strict", [test for test in passed if found[test].fallbacks], "-n", "2")
    counts = len(passed), len(passed) - sum(not x.passed for x in strict.values())
    for name, count in zip(("with fallbacks", "strict"), counts, strict=True):
        print(f"{name}: {count:,} of {len(found):,} tests pass, {count / len(found):.1%}")


if __name__ == "__main__":
    main()
