"""The table of patches is whole, Dask still has its faults, and plain frames are left alone."""

import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.compat.patches import Extensions, Wrap, patches
from tests.compat import reproducers
from tests.compat.reproducers import FRAME, ON_WORKERS, REPRODUCERS
from tests.processes import ROOT

pytestmark = pytest.mark.slow

TABLE = patches(Extensions(print, print, print, print))
CASES = [(patch, case) for patch, cases in REPRODUCERS.items() for case in cases]
RIGHT = pd.DataFrame({"k": range(4)})


def joined(frame):
    return djoin.join(dd.from_pandas(frame, 3), RIGHT, "k")


@pytest.fixture(scope="module")
def dask_alone():
    command = [sys.executable, "-P", reproducers.__file__]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_entry_is_a_hook_or_a_fault_with_a_reproducer():
    assert all(bool(patch.fault) != bool(patch.hook) for patch in TABLE)
    assert sorted(patch.name for patch in TABLE if patch.fault) == sorted(REPRODUCERS)


def test_the_manual_lists_the_table():
    section = (ROOT / "docs/architecture.md").read_text().split("## Changes to Dask")[1]
    rows = re.findall(r"^\| ([a-z][^|]*) \| (Hook)?", section.split("\n## ")[0], re.MULTILINE)
    assert rows == [(patch.name, "Hook" if patch.hook else "") for patch in TABLE]


@pytest.mark.parametrize(("patch", "case"), CASES)
def test_dask_still_has_the_fault(dask_alone, patch, case):
    if patch == "property locks" and sys.version_info >= (3, 12):
        pytest.skip("Only Python 3.11 has the locks.")
    failure = dask_alone["outcomes"][patch][case]
    assert failure, f"Dask {dask.__version__} has mended this. Drop the patch once the oldest has."


@pytest.mark.parametrize(("patch", "case"), [x for x in CASES if x[0] != ON_WORKERS])
def test_the_patch_mends_the_fault(patch, case):
    REPRODUCERS[patch][case](joined)


@pytest.mark.parametrize("case", REPRODUCERS[ON_WORKERS])
def test_the_patch_mends_the_fault_on_workers(client, case):
    REPRODUCERS[ON_WORKERS][case](joined)


def test_no_function_of_dasks_changes_but_those_in_the_table(dask_alone):
    wraps = [patch.change for patch in TABLE if isinstance(patch.change, Wrap)]
    listed = {f"{x.__name__}.{name}" for w in wraps for x in w.owners for name in w.names.split()}
    assert set(dask_alone["changed"]) == listed


def test_the_rules_in_modules_that_dask_imports_late_are_checked():
    sources = (path.read_text() for path in Path(dd.__file__).parent.rglob("*.py"))
    rules = sum(source.count("def _simplify_up(") for source in sources)
    (push_down,) = (patch.change for patch in TABLE if patch.name == "push-down")
    assert len(push_down.owners) == rules


# Each gives another answer, or other tasks, in a query of djoin's.
OTHER = FRAME.assign(big=2**53 + np.arange(24))
PLAIN = {
    "a rule": lambda f: f.fillna({"x": -1}).x,
    "a head": lambda f: f.sort_values(["x", "u"], na_position="first").head(5, compute=False),
    "a comparison": lambda f: f[f.big == float(2**53)],
}
TOGETHER = {
    "compute": dask.compute,
    "persist": lambda *frames: [x.compute() for x in dask.persist(*frames)],
    "with a delayed": lambda *frames: dask.compute(*frames, dask.delayed(abs)(-1))[:-1],
}


def check_beside_a_join(work, together):
    plain = work(dd.from_pandas(OTHER, 3))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Computing mixed collections")
        (alone,) = together(plain)
        first, ours, last = together(
            plain, work(joined(OTHER.assign(y=1))), plain.head(99, -1, False)
        )
    assert first.equals(alone)
    assert len(last) == len(alone)
    return ours


@pytest.mark.parametrize("together", TOGETHER)
@pytest.mark.parametrize("work", PLAIN)
def test_a_plain_frame_gives_the_same_beside_a_join(work, together):
    ours = check_beside_a_join(PLAIN[work], TOGETHER[together])
    assert ours.equals(PLAIN[work](joined(OTHER.assign(y=1))).compute())


def test_a_plain_frame_gives_the_same_beside_a_join_on_workers(client):
    for together in dask.compute, lambda *frames: client.gather(client.compute(list(frames))):
        assert check_beside_a_join(PLAIN["a rule"], together).notna().all()


def test_steps_that_outputs_share_run_once():
    calls = []

    def counted(name, frame):
        return frame.map_partitions(lambda x: calls.append(name) or x, meta=frame._meta)

    frame, other = counted("a", dd.from_pandas(FRAME, 3)), counted("b", dd.from_pandas(OTHER, 2))
    # The first output shares a step with the join only through the second.
    outputs = other.u.sum(), frame.u.sum() + other.u.sum(), djoin.join(frame, RIGHT, "k").u.sum()
    total = FRAME.u.sum()
    assert dask.compute(*outputs, scheduler="sync") == (total, 2 * total, total)
    assert sorted(calls) == [*"aaabb"]
