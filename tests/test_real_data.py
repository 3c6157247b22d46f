"""Public data, checked against DuckDB."""

import runpy
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path
from zipfile import ZipFile

import duckdb
import pytest

import djoin
from tests.processes import ROOT
from tests.support import rows


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    generator = Path(sysconfig.get_path("scripts"), "tpchgen-cli")
    subprocess.run([generator, "parquet", "-s", "0.01", "--output-dir", folder], check=True)
    return folder


@pytest.mark.parametrize("strategy", ["auto", "shuffle", "merge"])
def test_tpch(tpch, strategy, monkeypatch):
    monkeypatch.chdir(tpch)
    keys = {"left_on": "l_orderkey", "right_on": "o_orderkey"}
    result = djoin.join("lineitem.parquet", "orders.parquet", strategy=strategy, **keys)
    result = djoin.join(
        result, "customer.parquet", left_on="o_custkey", right_on="c_custkey", how="right"
    )
    keys = {"left_on": ["l_partkey", "l_suppkey"], "right_on": ["ps_partkey", "ps_suppkey"]}
    result = djoin.join(result, "partsupp.parquet", how="left", validate="m:1", **keys)
    columns = ["l_orderkey", "l_extendedprice", "o_orderdate", "c_name", "ps_supplycost"]
    query = f"""
        select {", ".join(columns)}
        from 'lineitem.parquet' join 'orders.parquet' on l_orderkey = o_orderkey
        right join 'customer.parquet' on o_custkey = c_custkey
        left join 'partsupp.parquet' on l_partkey = ps_partkey and l_suppkey = ps_suppkey
        where c_mktsegment = 'BUILDING'
    """
    expected = Counter(duckdb.sql(query).fetchall())
    assert expected.total() > 10_000
    assert rows(result[result.c_mktsegment == "BUILDING"][columns]) == expected


def test_the_flights_example(tmp_path):
    example = runpy.run_path(ROOT / "examples/flights.py")
    with ZipFile(example["data"] / "flights.csv.zip") as archive:
        flights = archive.extract("flights.csv", tmp_path)
    query = """
        select manufacturer, count(*)
        from read_csv(?) left join read_csv(?) using (tailnum) group by manufacturer
    """
    expected = dict(duckdb.execute(query, [flights, f"{example['data']}/planes.csv"]).fetchall())
    assert example["run"].counters["flights"]["left_unmatched"] == expected.pop(None)
    assert list(example["makers"].items()) == Counter(expected).most_common(5)
