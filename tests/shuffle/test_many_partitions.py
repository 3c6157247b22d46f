"""Shuffles of many partitions, of many workers and between hosts."""

import json
import subprocess
import sys
from collections import Counter

import dask
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import djoin
from benchmarks.hosts import two_hosts
from tests.processes import ROOT, real_cluster
from tests.support import rows


def sales(i):
    rng = np.random.default_rng(i)
    keys = np.where(rng.random(200) < 0.3, 7, rng.integers(0, 3000, 200))
    return pd.DataFrame({"k": keys, "id": np.arange(200 * i, 200 * i + 200), "n": keys % 5})


def sales_in(count):
    lazy = dd.from_map(sales, range(count), meta=sales(0))
    return lazy, pd.concat(map(sales, range(count)))


SHOPS = pd.DataFrame({"k": range(0, 4000, 2), "town": [f"town {k % 90}" for k in range(2000)]})


def check_a_pipeline(count):
    """An outer join with a hot key, a second shuffle and a sort, against pandas."""
    lazy, expected = sales_in(count)
    options = {"strategy": "shuffle", "npartitions": count}
    joined = djoin.join(lazy, dd.from_pandas(SHOPS, 9), "k", how="outer", **options)
    expected = expected.merge(SHOPS, on="k", how="outer")
    assert rows(joined) == rows(expected)
    again = djoin.join(joined.dropna(), lazy[["id"]], "id", **options)
    found = again.groupby(["town", "n"]).id.sum().reset_index().sort_values("id").compute()
    totals = expected.dropna().groupby(["town", "n"]).id.sum().reset_index()
    assert rows(found) == rows(totals)
    assert found.id.is_monotonic_increasing


@pytest.mark.slow
@pytest.mark.parametrize("exchange", ["tasks", "p2p", "storage"])
def test_on_threads(exchange, tmp_path):
    with dask.config.set({"djoin.exchange": exchange, "djoin.exchange-directory": tmp_path}):
        check_a_pipeline(100)


@pytest.mark.parametrize("exchange", ["p2p", "storage"])
def test_a_sort_stays_stable_through_merged_runs(client, exchange, tmp_path):
    lazy, expected = sales_in(100)
    with dask.config.set({"djoin.exchange": exchange, "djoin.exchange-directory": tmp_path}):
        found = djoin.sort(lazy, "n", npartitions=20).compute()
    assert list(found.id) == list(expected.sort_values("n", kind="stable").id)


def tasks_of(*results):
    def get(expr, keys):
        names.update(dask.utils.key_split(key) for key in expr.__dask_graph__())
        return [None] * len(keys)

    names = Counter()
    dask.compute(*results, scheduler=get)
    return names


def test_an_input_of_many_partitions_is_made_in_the_tasks_that_read_it():
    lazy, expected = sales_in(100)
    result = djoin.join(lazy.map_partitions(lambda x: x, meta=lazy._meta), SHOPS, "k")
    assert tasks_of(result).total() < 110
    assert rows(result) == rows(expected.merge(SHOPS))


def test_one_that_something_else_reads_is_still_made_once():
    made = []
    lazy = dd.from_map(lambda i: made.append(i) or sales(i), range(100), meta=sales(0))
    joined, total = dask.compute(djoin.join(lazy, SHOPS, "k"), lazy.id.cumsum())
    assert (sorted(made), len(total)) == (list(range(100)), 20_000)
    assert rows(joined) == rows(sales_in(100)[1].merge(SHOPS))
    made.clear()
    assert len(djoin.join(lazy, lazy, "id", strategy="shuffle").compute()) == 20_000
    assert sorted(made) == list(range(100))


def test_bags_go_peer_to_peer(client):
    records = [(i * 7 % 300, i) for i in range(2000)]
    bag, names = db.from_sequence(records, npartitions=40), db.range(300, 40).map(lambda k: (k,))
    pairs = djoin.join(bag, names, 0, strategy="shuffle", npartitions=40)
    assert "peer to peer" in " ".join(str(djoin.explain(pairs)).split())
    assert len(pairs.dask) < 10 * 80
    assert sorted(pairs.pluck(0).persist().compute()) == sorted(records)
    assert pairs.pluck(0).to_dataframe(columns=["k", "i"]).i.sum().compute() == sum(range(2000))
    assert djoin.sort(bag, 0).compute() == sorted(records, key=lambda record: record[0])
    groups = dict(djoin.group(bag, 0).compute())
    assert groups == {k: [x for x in records if x[0] == k] for k in range(300)}
    assert sorted(pairs.pluck(0).compute(scheduler="sync")) == sorted(records)


@pytest.mark.exhaustive
@pytest.mark.processes
def test_on_eight_workers(tmp_path):
    with real_cluster(tmp_path, 8) as cluster, Client(scheduler_file=cluster.file) as client:
        client.wait_for_workers(8, timeout=180)
        for exchange in ("p2p", "storage"):
            settings = {"djoin.exchange": exchange, "djoin.exchange-directory": tmp_path / "x"}
            with dask.config.set(settings):
                check_a_pipeline(60)


@pytest.mark.exhaustive
@pytest.mark.processes
def test_between_two_hosts(tmp_path):
    """Each worker has a network namespace of its own. Half of the rows cross, compressed."""
    try:
        with two_hosts():
            pass
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("This user can't create network namespaces.")
    command = [sys.executable, "-m", "benchmarks.hosts", "--scale", "0.1", "--data", tmp_path]
    printed = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, timeout=600).stdout
    found = json.loads(printed.splitlines()[-1])
    assert 0.05 < found["sent"] / found["in memory"] < 0.3
