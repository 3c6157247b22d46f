"""TPC-H's queries that join give DuckDB's answers, by the plans in ``tpch-plans``.

If a change is meant to alter plans, run this with ``DJOIN_UPDATE_PLANS=1`` and read the diff.
"""

import os
from pathlib import Path

import dask
import pytest

import djoin
from benchmarks.tpch import data
from benchmarks.tpch.engines import ALL, lazy_by_djoin, require_equal, with_djoin, with_duckdb
from tests.support import in_turns

PLANS = Path(__file__).with_name("tpch-plans")
FRACTIONS = [0.15, 0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return data.SHUFFLED.prepare(tmp_path_factory.mktemp("tpch"), 0.02)


@pytest.mark.parametrize(("name", "fraction"), in_turns(2, ALL, FRACTIONS))
def test_query(folder, name, fraction):
    with dask.config.set({"djoin.broadcast-fraction": fraction}):
        require_equal(with_djoin(folder, name), with_duckdb(folder, name), name)


@pytest.mark.parametrize("name", ALL)
def test_plan(folder, name, monkeypatch):
    monkeypatch.setattr("djoin.runtime.resources.CPU_COUNT", 2)
    monkeypatch.setattr("djoin.runtime.resources.MEMORY_LIMIT", 2**33)
    text = ""
    for fraction in FRACTIONS:
        with dask.config.set({"djoin.broadcast-fraction": fraction}):
            tree = str(djoin.explain(lazy_by_djoin(folder, name))).partition("\npipeline")[2]
        text += f"broadcast-fraction {fraction}{tree}\n\n"
    text = "\n".join(map(str.rstrip, text.strip().splitlines())) + "\n"
    if os.environ.get("DJOIN_UPDATE_PLANS"):
        (PLANS / f"{name}.txt").write_text(text, "utf-8")
    assert text == (PLANS / f"{name}.txt").read_text("utf-8")
