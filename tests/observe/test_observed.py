"""On a cluster, a compute shows on the dashboard with no ``track`` block."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from urllib.error import HTTPError
from urllib.request import urlopen

import dask
import dask.bag as db
import pandas as pd
import pytest
from distributed import Client, Event, futures_of, wait
from playwright.sync_api import expect

import djoin
from djoin.graph import name_of
from djoin.observe.cluster.plugin import KEPT_RUNS
from tests.observe.test_lost_rows import shop, with_all  # noqa: F401
from tests.observe.test_state import held_join, repeated_keys
from tests.processes import real_cluster, until
from tests.support import keyed

pytestmark = pytest.mark.processes


def views(dask_scheduler):
    tracker = dask_scheduler.plugins.get("djoin")
    return tracker.views() if tracker else []


@pytest.fixture
def new_runs(client):
    """A function that gives the runs since the test began, oldest first, once all have ended."""
    last = max((view.number for view in client.run_on_scheduler(views)), default=0)

    def found():
        return [view for view in client.run_on_scheduler(views) if view.number > last][::-1]

    def ended():
        until(lambda: all(view.state.status != "running" for view in found()))
        return found()

    return ended


def test_a_scheduler_that_has_never_seen_djoin_shows_a_join(tmp_path, page):
    with real_cluster(tmp_path, 1) as cluster, Client(scheduler_file=cluster.file):
        with dask.config.set({"djoin.observe": False}):
            djoin.join(keyed([1, 2, 3], 2), keyed([2]), name="unseen").compute()
        with pytest.raises(HTTPError, match="404"):
            urlopen(cluster.url("individual-djoin"))
        djoin.join(keyed([1, 2, 3], 2), keyed([2]), name="enrich").compute()
        page.goto(cluster.url("individual-djoin"))
        expect(page.locator("nav tr")).to_have_count(1)
        expect(page.locator("nav tr")).to_contain_text("enrich: inner join on k")
        expect(page.locator("section .status")).to_have_text("finished")
        assert "No partner: 2 left rows" in page.inner_text(".steps")
        assert "Counted as it ran" in page.inner_text(".way")
        with dask.config.set({"djoin.observe": False}):
            djoin.join(keyed([1, 2, 3], 2), keyed([2]), name="unseen").compute()
        djoin.join(db.from_sequence([1, 2]), [2], on=int, name="records").compute()
        expect(page.locator("nav tr").first).to_contain_text("records")
        assert page.locator("nav tr").count() == 2


def test_it_runs_the_plan_that_it_would_unobserved(client, new_runs, shop):  # noqa: F811
    total, graphs = with_all(shop[0]).groupby("floor").total.sum(), []
    for observe in (True, False):
        with dask.config.set({"djoin.observe": observe}):
            tasks = total.optimize().dask
            edges = [
                (name_of(k), k[1:], sorted(map(name_of, tasks[k].dependencies))) for k in tasks
            ]
            graphs.append((sorted(edges), repr(djoin.explain(total)), total.compute().to_dict()))
    assert graphs[0] == graphs[1]
    (run,) = new_runs()
    orders, stores = shop[1]["orders"], shop[1]["stores"]
    (counters,) = (join.counters for join in run.joins if join.name == "stores")
    assert counters["left_unmatched"] == len(orders) - orders.store.isin(stores.store).sum()
    assert counters.keys().isdisjoint(["right_matched", "right_unmatched", "skipped_files"])


def pairs():
    records = db.from_sequence([(i,) for i in range(9)], npartitions=3)
    return djoin.join(records, [(1,)], on=itemgetter(0))


@pytest.mark.parametrize(
    ("compute", "step"),
    [
        (lambda path: wait(djoin.join(keyed([1], 2), keyed([1])).persist()), "inner join on k"),
        (lambda path: djoin.join(keyed([1], 2), keyed([1])).partitions[1].compute(), "inner join"),
        (lambda path: dask.compute(djoin.join(keyed([1]), keyed([1])).to_delayed()), "inner join"),
        (lambda path: djoin.read(path / "in.csv").groupby("k").size().compute(), "group by k"),
        (lambda path: djoin.read(path / "in.csv").compute(), "read files"),
        (lambda path: djoin.write(keyed([1]), path / "out"), "write"),
        (lambda path: djoin.diagnose(keyed([1]), keyed([1])), "diagnose"),
        (lambda path: pairs().count().compute(), "inner join"),
        (lambda path: djoin.group(db.from_sequence([1, 2]), on=int).compute(), "group"),
    ],
)
def test_each_kind_of_compute_shows(new_runs, tmp_path, compute, step):
    pd.DataFrame({"k": [1]}).to_csv(tmp_path / "in.csv", index=False)
    compute(tmp_path)
    run = new_runs()[-1]
    assert (run.state.status, run.state.is_observed) == ("finished", True)
    assert any(x.title.startswith(step) for plan in run.plans for x in plan.steps)


def test_other_work_and_a_blocks_own_get_no_such_run(client, new_runs):
    keyed([1, 2], 2).k.sum().compute()
    with djoin.track("named"):
        kept = djoin.join(keyed([1], 2), keyed([1])).persist()
    kept.k.sum().compute()
    assert [run.state.name for run in new_runs()] == ["named"]


def test_a_result_that_is_in_memory_already_gets_no_run(new_runs):
    joined = djoin.join(keyed([1], 2), keyed([1]), strategy="shuffle")
    wait(first := joined.persist())
    wait(second := joined.persist())
    assert [x.key for x in futures_of(first)] == [x.key for x in futures_of(second)]
    (run,) = new_runs()
    assert run.progress[0] == run.progress[1]


def test_it_fails_and_is_cancelled(client, new_runs):
    with pytest.raises(djoin.ValidationError):
        repeated_keys("m:1", "broadcast").compute()
    future = client.compute(held_join("observed"))
    until(lambda: client.run_on_scheduler(views)[0].progress[0] > 2)
    future.cancel()
    failed, cancelled = new_runs()
    Event("observed", client).set()
    assert (failed.state.status, cancelled.state.status) == ("failed", "cancelled")
    assert failed.state.error == "ValidationError in enrich, stage build, partition 0"


def test_a_users_counter_still_does_nothing(new_runs):
    def count(part):
        djoin.increment("wrong", "amount", 0.5)
        return part

    joined = djoin.join(keyed([1], 2), keyed([1]))
    joined.map_partitions(count, meta=joined._meta).compute()
    assert [run.user_counters for run in new_runs()] == [{}]


def test_many_computes_leave_a_named_run_on_the_page(client, new_runs):
    with djoin.track("nightly"):
        djoin.join(keyed([1]), keyed([1])).compute()
    for key in range(KEPT_RUNS + 2):
        djoin.join(keyed([key, 100]), keyed([1])).compute()
    assert [run.state.is_observed for run in new_runs()] == [False] + [True] * KEPT_RUNS


def test_a_result_that_the_cluster_still_holds_opens_no_run(client, new_runs):
    joined = djoin.join(keyed([1, 2, 3], 2), keyed([2, 77]))
    held = client.compute(joined)
    assert len(held.result()) == len(client.compute(joined).result()) == 1
    assert [run.state.status for run in new_runs()] == ["finished"]


def test_an_asynchronous_client():
    async def compute():
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
        async with Client(asynchronous=True, processes=False, **local) as client:
            await client.compute(djoin.join(keyed([1, 2], 2), keyed([2])))
            return views(client.cluster.scheduler)

    with ThreadPoolExecutor(1) as pool:  # The browser has this thread's event loop.
        (run,) = pool.submit(asyncio.run, compute()).result()
    assert run.joins[0].counters["left_unmatched"] == 1
