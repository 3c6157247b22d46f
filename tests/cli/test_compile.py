"""``djoin compile`` leaves a later process nothing to compile for a common query."""

import os
import subprocess
import sys

import pytest

from tests.processes import ROOT

QUERY = """
import numpy as np, pandas as pd, djoin
sales = pd.DataFrame({"item": np.arange(10**6) % 90_001, "qty": np.arange(10**6) / 2})
sales.to_parquet("sales.parquet")
items = pd.DataFrame({"item": range(50), "brand": ["Ash", "Elm"] * 25})
joined = djoin.join("sales.parquet", items)
print(joined[joined.qty > 5].groupby("brand").qty.sum().compute().index.tolist())
"""


def test_it_is_silent_and_leaves_no_file(run, tmp_path, monkeypatch):
    monkeypatch.setattr("djoin.cli.compile._KEYS", 400)
    monkeypatch.setattr("djoin.storage.parquet.decoding.decoder.FEWEST_ROWS", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = set(tmp_path.iterdir())
    assert run("", "", "compile") == (0, "", "")
    assert set(tmp_path.iterdir()) == before


@pytest.mark.exhaustive
def test_a_later_query_compiles_nothing(tmp_path):
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}

    def output_of(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True)

    output_of("-m", "djoin", "compile")
    compiled = set(tmp_path.rglob("*.nbc"))
    assert output_of("-c", QUERY) == "['Ash', 'Elm']\n"
    assert set(tmp_path.rglob("*.nbc")) == compiled != set()
