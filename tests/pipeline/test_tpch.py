"""TPC-H's queries that join give DuckDB's answers."""

import dask
import pytest

from benchmarks.tpch import data
from benchmarks.tpch.engines import ALL, require_equal, with_djoin, with_duckdb
from tests.support import in_turns


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return data.SHUFFLED.prepare(tmp_path_factory.mktemp("tpch"), 0.02)


@pytest.mark.parametrize(("name", "fraction"), in_turns(2, ALL, [0.15, 0]))
def test_query(folder, name, fraction):
    with dask.config.set({"djoin.broadcast-fraction": fraction}):
        require_equal(with_djoin(folder, name), with_duckdb(folder, name))
