"""The plan of a run, with each step's true rows and its time."""

import time

import dask.bag as db
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import cut, keyed


def steps(run):
    (plan,) = run._summary().plans
    return plan.steps


@pytest.fixture
def tables(tmp_path):
    rng = np.random.default_rng(0)
    found = {
        "sales": pd.DataFrame({"k": rng.integers(0, 500, 9000), "n": rng.integers(0, 9, 9000)}),
        "items": pd.DataFrame({"k": range(400), "shop": rng.integers(0, 30, 400)}),
        "shops": pd.DataFrame({"shop": range(30), "size": range(30)}),
    }
    for name, frame in found.items():
        cut(frame, 3).to_parquet(tmp_path / name, write_index=False)
    return found


@pytest.mark.parametrize("where", ["threads", "processes", "cluster"])
@pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])
def test_each_step_has_the_rows_that_pandas_finds(tables, tmp_path, request, where, strategy):
    if where == "cluster":
        request.getfixturevalue("client")
    elif (where, strategy) == ("processes", "shuffle"):
        pytest.skip("one strategy shows that records come back from other processes")
    options = {"how": "left", "strategy": strategy}
    sold = djoin.join(tmp_path / "sales", tmp_path / "items", on="k", name="a", **options)
    both = djoin.join(sold[sold.n > 4], tmp_path / "shops", on="shop", name="b", **options)
    total = both[both.n > both["size"]].groupby("k").n.sum()
    with djoin.track() as run:
        total.compute(**({"scheduler": where, "num_workers": 2} if where != "cluster" else {}))
    kept = tables["sales"].query("n > 4")
    joined = kept.merge(tables["items"], how="left").merge(tables["shops"], how="left")
    passed = joined[joined.n > joined["size"]]
    found = [(x.step.depth, x.join or x.step.title.split("/")[0], x.rows) for x in steps(run)]
    found = [(depth, title.split()[0], rows) for depth, title, rows in found if "keys" not in title]
    assert [(title, rows) for _, title, rows in found] == [
        ("result", passed.k.nunique()),
        ("sort", passed.k.nunique()),
        ("group", passed.k.nunique()),
        ("filter", len(passed)),
        ("b", len(joined)),
        ("a", len(kept)),
        ("filter", len(kept)),
        ("read", 9000),
        ("read", 400),
        ("read", 30),
    ]
    assert [depth for depth, _, _ in found[:8]] == list(range(8))
    assert all(x.seconds > 0 for x in steps(run))
    assert [x.step.estimate for x in steps(run) if x.step.title.startswith("read")] == [
        9000,
        400,
        30,
    ]


def test_the_steps_and_the_rest_add_up_to_the_tasks_time():
    def slow(part):
        time.sleep(0.2)
        return part

    joined = djoin.join(keyed(range(100), 2), keyed(range(50)))
    with djoin.track() as run:
        joined.map_partitions(slow, meta=joined._meta).compute()
    times = run._summary().times
    rest = sum(x.unattributed for x in times.values())
    assert times["slow"].unattributed >= 0.4
    total = rest + sum(x.seconds or 0 for x in steps(run))
    assert total == pytest.approx(sum(x.seconds for x in times.values()))


def test_the_pages_leave_out_a_filters_values(client, dashboard, report):
    joined = djoin.join(keyed(["secret", "b"], 2, v=[1, 2]), keyed(["secret"]))
    with djoin.track("filtered") as run:
        joined[joined.k == "secret"].compute()
    section = dashboard("filtered")
    assert "filter on k" in section.inner_text()
    assert "Not attributed" in section.inner_text()
    assert "secret" not in section.inner_html()
    assert "secret" not in report(run).inner_text("section") + run._repr_html_()


def slow_key(record):
    if record == 31:
        time.sleep(0.3)
    return record


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle", "aligned", "merge"])
@pytest.mark.slow
def test_a_tasks_time_includes_the_key_function(strategy):
    left = db.from_sequence(range(400), npartitions=40)
    right = db.from_sequence([0, 35, 399], npartitions=2)
    if strategy == "aligned":
        left, right = (
            djoin.partition(x, slow_key, djoin.HashPartitioner(4)).persist() for x in (left, right)
        )
    joined = djoin.join(left, right, on=slow_key, strategy=strategy)
    with djoin.track() as run:
        assert len(joined.compute(scheduler="sync")) == 3
    assert run.tasks.seconds.max() >= 0.3
    assert [x.rows for x in steps(run)][::2] == [3, 3]
