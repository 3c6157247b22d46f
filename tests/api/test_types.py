"""A user's type checker knows what each public function returns, and flags a wrong argument."""

import inspect
import os
import re
import subprocess
import sys
from typing import get_overloads

import pytest

import djoin
from tests.processes import ROOT

# Each line that ends in "# wrong" must be flagged, and no other.
USERS_CODE = """
import datetime as dt
from decimal import Decimal
from pathlib import Path
from typing import assert_type

import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.bag import Bag
from dask.delayed import Delayed

import djoin

table = pd.DataFrame({"k": [1]})  # Without pandas-stubs, this is Any.
hashed = djoin.HashPartitioner(4)


def frames(frame: dd.DataFrame, column: dd.Series, keys: list[str]) -> None:
    assert_type(djoin.join(frame, frame, "k", how="left", validate="m:1"), dd.DataFrame)
    assert_type(djoin.join(table, table), dd.DataFrame)
    assert_type(djoin.join(table, table, ["k", "j"], how="full", indicator=True), dd.DataFrame)
    assert_type(djoin.join("a", "b"), dd.DataFrame)
    assert_type(djoin.join(table, "b", keys, broadcast="right"), dd.DataFrame)
    assert_type(djoin.join(["a", "b"], table, left_on=0, right_on=("a", 1)), dd.DataFrame)
    assert_type(djoin.join(Path("a"), column, strategy="merge"), dd.DataFrame)
    assert_type(djoin.join_asof(table, "b", "t", tolerance=dt.timedelta(1)), dd.DataFrame)
    assert_type(djoin.join_between(frame, table, "t", "a", "z", how="semi"), dd.DataFrame)
    assert_type(djoin.partition(frame, "k", hashed), dd.DataFrame)
    assert_type(djoin.partition(table, "k", hashed), dd.DataFrame)
    assert_type(djoin.sort(table, keys, ascending=[True, False]), dd.DataFrame)
    assert_type(djoin.read("a", format="csv", columns=keys), dd.DataFrame)
    assert_type(djoin.explain(frame), djoin.Plan)
    assert_type(djoin.diagnose(table, "b", "k"), djoin.Diagnosis)
    djoin.join_asof(frame, frame, "t", tolerance=np.timedelta64(1, "s"))
    djoin.join_asof(frame, frame, "t", tolerance=Decimal("0.5"))
    djoin.write(frame, Path("out"), on="k", partitioner=hashed)
    assert_type(djoin.write(table, "out"), None)
    assert_type(djoin.write(frame, "out", compute=True), None)
    assert_type(djoin.write(table, "out", compute=False), Delayed)
    assert_type(djoin.write(frame, "out", compute=bool(keys)), Delayed | None)
    with djoin.track() as run:
        assert_type(run.counters["join"]["output_rows"], int)


def bags(bag: Bag) -> None:
    untyped = db.from_sequence([("ann", 1)])  # Dask gives this no return type, so it is Any.
    annotated: Bag = untyped
    assert_type(djoin.join(annotated, untyped, 0), Bag)
    assert_type(djoin.join(untyped, bag, 0), Bag)
    assert_type(djoin.join(bag, bag, 0), Bag)
    assert_type(djoin.join(bag, {"ann": 1}, lambda record: record[0], how="anti"), Bag)
    assert_type(djoin.join([("ann", 1)], bag, left_on=[0, 1], right_on=len), Bag)
    assert_type(djoin.partition(bag, "id", hashed), Bag)
    assert_type(djoin.sort(bag, 0, compare=lambda a, b: a - b), Bag)
    assert_type(djoin.group(bag, 0, sort_by=1), Bag)
    assert_type(djoin.cogroup([bag, ["ann"]], [len, lambda name: name[0]]), Bag)


def mistakes(frame: dd.DataFrame, bag: Bag) -> None:
    djoin.join(table, table, validate="1:2")  # wrong
    djoin.join(frame, frame, how="sideways")  # wrong
    djoin.join(bag, bag, 0, strategy="hash")  # wrong
    djoin.join("a", "b", broadcast="both")  # wrong
    djoin.join(frame, 3)  # wrong
    djoin.join(bag, bag, 0, indicator=True)  # wrong
    djoin.join_asof(frame, frame, "t", strategy="aligned")  # wrong
    djoin.join_asof(frame, frame, "t", direction="back")  # wrong
    djoin.join_asof(bag, bag, "t")  # wrong
    djoin.join_between(frame, frame, "t", "a", "z", how="outer")  # wrong
    djoin.join_between(frame, frame, "t", "a", "z", closed="open")  # wrong
    djoin.partition(frame, "k", 4)  # wrong
    djoin.sort(frame, "k", compare=lambda a, b: 0)  # wrong
    djoin.group(frame, "k")  # wrong
    djoin.read("a", format="xlsx")  # wrong
    djoin.write(frame, "out").compute()  # wrong
    djoin.jion  # wrong
"""

# Unlike djoin's own settings, these follow Dask's types. The skipped packages have no part in a
# public signature, and reading them would take most of the time.
USERS_CONFIG = """
[mypy]
strict = True
disallow_untyped_calls = False
ignore_missing_imports = True
follow_imports = silent

[mypy-djoin.bag.*,djoin.compat.*,djoin.frame.*,djoin.kernels.*,dask.array.*,distributed.*,bokeh.*,\
IPython.*,ipywidgets.*,matplotlib.*,numba.*,rich.*]
follow_imports = skip
"""


@pytest.mark.processes
def test_mypy_on_a_users_code(tmp_path):
    (tmp_path / "job.py").write_text(USERS_CODE)
    (tmp_path / "mypy.ini").write_text(USERS_CONFIG)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "job.py"],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(ROOT), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    lines = USERS_CODE.splitlines()
    flagged = {lines[int(n) - 1] for n in re.findall(r"^job.py:(\d+): error", done.stdout, re.M)}
    assert flagged == {x for x in lines if x.endswith("# wrong")}, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["join", "partition", "sort", "write"])
def test_overloads_agree_with_their_function(name):
    """An editor shows the overloads, so they must have the real parameters and defaults."""

    def parameters(function):
        return {
            (x.name, x.kind, x.default) for x in inspect.signature(function).parameters.values()
        }

    function = getattr(djoin, name)
    # Only one of the overloads by ``compute`` can have its default.
    required = {("compute", inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty)}
    assert set().union(*map(parameters, get_overloads(function))) - required == parameters(function)
