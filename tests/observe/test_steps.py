"""The plan of a run, with each step's true rows and its time."""

import time
from contextlib import suppress

import dask
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.frame.operators.aggregate.aggregator import Aggregator
from tests.observe.conftest import timeline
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
    ours = [x for x in steps(run) if not x.is_dasks]
    found = [(x.depth - ours[0].depth, x.join or x.title.split("/")[0], x.rows) for x in ours]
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
    assert all(x.seconds > 0 and x.done == x.planned > 0 for x in ours)
    assert [x.estimate for x in ours if x.title.startswith("read")] == [9000, 400, 30]
    named = {name for x in steps(run) for name in x.tasks}
    assert {task.name for task in run._summary(1000).tasks} == named


def slow(part, seconds=0.2):
    time.sleep(seconds)
    return part


def assert_the_times_add_up(run):
    summary = run._summary(10_000)
    shown = sum(x.seconds for plan in summary.plans for x in plan.steps) + summary.unshown[1]
    assert len(summary.tasks) == summary.progress[0]
    assert shown == pytest.approx(sum(task.seconds for task in summary.tasks))


def test_dasks_steps_stand_in_their_places_with_their_time(anywhere):
    def before(part):
        return slow(part)

    def between(part):
        return slow(part, 0.1)

    left = keyed(range(100), 2)
    first = djoin.join(left.map_partitions(before, meta=left._meta), keyed(range(50)), name="a")
    second = djoin.join(first.map_partitions(between, meta=first._meta), keyed([1]), name="b")
    with djoin.track() as run:
        second.map_partitions(slow, meta=second._meta).compute()
    found = {x.join or x.title: x for x in steps(run)}
    in_order = [found[name] for name in ("slow", "b", "between", "a", "before")]
    assert [x.depth for x in in_order] == sorted({x.depth for x in in_order})
    assert [x.is_dasks for x in in_order] == [True, False, True, False, True]
    assert [x.seconds >= 0.2 for x in in_order[::2]] == [True] * 3
    notes = " ".join(note for x in steps(run) for note in x.notes)
    assert "map_partitions: left to Dask, since it runs a function" in notes
    assert_the_times_add_up(run)


def test_a_step_of_dasks_that_is_fused_into_a_join_keeps_its_time():
    left = dd.from_map(lambda i: pd.DataFrame({"k": [i]}), range(100))
    left = left.map_partitions(slow, 0.01, meta=left._meta)
    with djoin.track() as run:
        djoin.join(left, pd.DataFrame({"k": [1]}), broadcast="right").compute()
    assert "slow" not in {task.name for task in run._summary(1000).tasks}
    (found,) = (x for x in steps(run) if x.title == "slow")
    assert (found.is_dasks, found.done, found.planned, found.seconds >= 1) == (True, 100, 100, True)
    assert found.depth > next(x.depth for x in steps(run) if x.join)
    assert_the_times_add_up(run)


def test_the_slowest_task_may_be_dasks(client, dashboard):
    joined = djoin.join(keyed(range(100), 2), keyed(range(50)))
    joined.compute()  # So that no task compiles.
    with djoin.track("beside"):
        dask.compute(joined, keyed([1]).map_partitions(slow, 2, meta=joined._meta))
    section = dashboard("beside")
    assert section.locator(".slowest tr").nth(1).inner_text().split()[:2] == ["slow", "0"]
    assert section.locator(".steps tr.dasks", has_text="slow").count() == 1


def test_the_lines_of_a_join_computed_twice_add_up_to_the_total(report):
    joined = djoin.join(keyed(range(100), 2), keyed(range(50)))
    with djoin.track() as run:
        joined.map_partitions(slow, meta=joined._meta).compute()
        joined.compute()
    page = report(run)
    total, *lines = (
        float(text.split()[0]) for text in page.locator(".total, td.time").all_inner_texts()
    )
    assert total >= 0.4
    assert sum(lines) == pytest.approx(total, abs=0.11)
    assert "1 other compute" in page.inner_text(".steps")
    assert_the_times_add_up(run)


def test_a_slow_groupby_is_not_charged_to_the_join_before_it(monkeypatch, report):
    joined = djoin.join(keyed(range(100), 2, v=range(100)), keyed(range(50)), name="quick")
    joined.groupby("v").k.sum().compute()  # So that no task compiles.
    consume = Aggregator.consume
    monkeypatch.setattr(Aggregator, "consume", lambda *args: slow(consume(*args), 1))
    with djoin.track() as run:
        joined.groupby("v").k.sum().compute()
    found = {x.join or x.title: x.seconds for x in steps(run)}
    assert found["group by v"] >= 2 > 2 * found["quick"]
    assert run.tasks.seconds.max() < 1
    drawn = timeline(report(run)).groupby("step").seconds.sum()
    assert drawn["group by v"] >= 2 > 2 * drawn["quick"]


@pytest.mark.parametrize("where", ["threads", "processes"])
def test_only_the_join_that_failed_is_marked(report, where):
    healthy = djoin.join(keyed([1, 2], 2), keyed([1, 2]), name="healthy")
    broken = djoin.join(healthy, keyed([1, 1]), validate="m:1", broadcast="right", name="broken")
    with djoin.track() as run, suppress(djoin.ValidationError):
        broken.compute(scheduler=where, num_workers=1)
    (marked,) = report(run).locator(".steps tr.failed").all_inner_texts()
    assert marked.startswith("broken ")
    assert "failed here" in marked
    assert [x.join for x in steps(run) if x.join] == ["broken", "healthy"]


def test_the_pages_leave_out_a_filters_values(client, dashboard, report):
    joined = djoin.join(keyed(["secret", "b"], 2, v=[1, 2]), keyed(["secret"]))
    with djoin.track("filtered") as run:
        joined[joined.k == "secret"].compute()
    section = dashboard("filtered")
    assert "filter on k" in section.inner_text()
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
    assert [x.rows for x in steps(run) if not x.is_dasks][::2] == [3, 3]
