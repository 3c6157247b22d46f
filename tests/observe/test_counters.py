import enum
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.bag as db
import pandas as pd
import pytest
from distributed import Client

import djoin
from djoin.observe.cluster.plugin import KEPT_RUNS
from tests.support import HOWS, STRATEGIES, join_by, keyed

LEFT, RIGHT = [1, 1, 2, 3, None, None, 9], [1, 2, 2, 4, None, 9]
OUTPUT = {"inner": 5, "left": 8, "right": 7, "outer": 10, "semi": 4, "anti": 3}
ROWS = {
    **{"left_rows": 7, "left_matched": 4, "left_unmatched": 3, "left_null_keys": 2},
    **{"right_rows": 6, "right_matched": 4, "right_unmatched": 2, "right_null_keys": 1},
}


class Quality(enum.IntEnum):
    ODD = 1


class Other(enum.IntEnum):
    ODD = 1


@pytest.fixture(params=["sync", "threads", "processes", "distributed"])
def any_scheduler(request):
    if request.param == "distributed":
        yield request.getfixturevalue("client")
    else:
        with dask.config.set(scheduler=request.param, num_workers=1):
            yield


def counted(compute):
    with djoin.track() as run:
        compute()
    return run.counters


def small_join(**options):
    return djoin.join(keyed(LEFT, 3), keyed(RIGHT, 2), strategy="shuffle", **options)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("how", HOWS)
def test_built_in_counters(strategy, how):
    found = counted(join_by(strategy, keyed(LEFT, 3), keyed(RIGHT, 2), how=how).compute)["join"]
    expected = {**ROWS, "output_rows": OUTPUT[how]}
    assert expected.items() <= found.items()
    shuffled = strategy == "shuffle"  # Under auto, a side turns out tiny.
    assert (found["shuffled_rows"], found["shuffled_bytes"] > 0) == (13 * shuffled, shuffled)
    assert (found["broadcast_bytes"] > 0) == strategy.startswith(("broadcast", "auto"))


def tally(number):
    djoin.increment("seen", "sum", number)
    djoin.increment("seen", "records")
    if number % 2:
        djoin.increment(Quality.ODD)
        djoin.increment(Other.ODD, 10)
    return number


def test_every_scheduler(any_scheduler):
    left = keyed(range(10), 3)
    result = djoin.join(left.assign(v=left.k.map(tally, meta=("k", int))), keyed(range(5), 2))
    found = counted(result.compute)
    assert found.pop("join")["left_unmatched"] == 5
    assert found == {
        "seen": {"sum": 45, "records": 10},
        "Quality": {"ODD": 5},
        "Other": {"ODD": 50},
    }


def test_a_bags_functions_count(any_scheduler):
    bag = db.from_sequence(range(10), npartitions=3).map(tally)
    assert counted(bag.foldby(tally, max).compute)["seen"] == {"sum": 90, "records": 20}


def test_a_record_of_none_counts_as_a_partner():
    left, right = db.from_sequence(["None", "other"]), db.from_sequence([None])
    result = djoin.join(left, right, str, how="left", broadcast="right")
    assert counted(result.compute)["join"]["left_matched"] == 1


def test_outside_a_block_nothing_happens(client):
    assert client.submit(tally, 3).result() == tally(3) == 3
    assert counted(lambda: tally(3)) == {}


@pytest.mark.parametrize("scheduler", ["threads", "distributed"])
def test_dasks_own_methods(scheduler, tmp_path, request):
    if scheduler == "distributed":
        request.getfixturevalue("client")
    result, kept = small_join(), []
    for compute in (lambda: result.to_parquet(tmp_path), lambda: kept.append(result.persist())):
        assert counted(compute)["join"]["output_rows"] == 5
    assert counted(kept[0].compute) == {}


def test_a_join_computed_twice_shows_the_later():
    result = djoin.join(keyed(range(9), 3, a=range(9)), keyed(range(9)), broadcast="right")
    assert counted(lambda: [result.compute(), result.a.sum().compute()])["join"]["left_rows"] == 9
    assert counted(lambda: [result.compute(), result.head(1)])["join"]["left_rows"] == 9
    filtered = result[result.a > 6]
    assert counted(lambda: [result.compute(), filtered.compute()])["join"]["left_rows"] == 2
    assert counted(result[result.a > 6].compute)["join"]["left_rows"] == 2


def test_groups_are_named_in_order_of_creation():
    joins = [
        small_join(how=how, name=name)
        for how, name in zip(HOWS, [None, "mine", None, "mine"], strict=False)
    ]
    found = counted(lambda: dask.compute(*reversed(joins)))
    assert [(group, found[group]["output_rows"]) for group in found] == [
        ("join", 5),
        ("mine", 8),
        ("join-2", 7),
        ("mine-2", 10),
    ]


def test_the_task_table_and_the_printed_run():
    with djoin.track() as run:
        small_join(name="\x1b[31m").compute()
    columns = "join stage partition worker start seconds rows_in rows_out bytes_out"
    assert list(run.tasks) == columns.split()
    totals = run.tasks.groupby("stage").rows_out.sum().to_dict()
    sampling = {"sample-left": 0, "sample-right": 0, "route": 0}
    assert totals == {"join": 5, "split-left": 7, "split-right": 6, **sampling}
    assert abs(pd.Timestamp.now("UTC") - run.tasks.start.min()) < pd.Timedelta("1h")
    assert "left_unmatched" in repr(run)
    assert "\x1b" not in repr(run)


def count_many(start, count):
    for i in range(start, start + count):
        djoin.increment("ids", str(i))


@pytest.mark.parametrize("tasks", [[(0, 10_001)], [(0, 6000), (6000, 6000)]])
def test_too_many_counters(client, tasks):
    with pytest.raises(djoin.LimitError, match="10,000 distinct"):
        counted(lambda: dask.compute(*(dask.delayed(count_many)(*task) for task in tasks)))


def test_a_bad_counter():
    with pytest.raises(djoin.InputError, match="an integer"):
        counted(dask.delayed(djoin.increment)("a", "b", 0.5).compute)


def fail_once(marker):
    djoin.increment("retry", "added", 5)
    if not marker.exists():
        marker.touch()
        raise RuntimeError("first attempt")


def test_a_retry_counts_once(client, tmp_path):
    task = dask.delayed(fail_once)(tmp_path / "failed")
    assert counted(lambda: task.compute(retries=1)) == {"retry": {"added": 5}}


def slow_tally(number):
    time.sleep(0.05)
    return tally(number)


def test_stolen_tasks_count_once_and_are_waited_for(client):
    first = min(client.nthreads())
    with djoin.track() as run:
        futures = client.map(slow_tally, range(60), workers=[first], allow_other_workers=True)
    assert run.counters["seen"]["records"] == 60
    assert len({worker for workers in client.who_has(futures).values() for worker in workers}) == 2


def test_clients_and_blocks_are_kept_apart(client):
    together = threading.Barrier(2)

    def work(count):
        with Client(client.scheduler.address, set_as_default=False) as own, own.as_current():
            with djoin.track() as first:
                together.wait()
                own.gather(own.map(tally, range(count), pure=False))
                together.wait()
            with djoin.track() as second:
                own.gather(own.map(tally, [1], pure=False))
        return [run.counters["seen"]["records"] for run in (first, second)]

    with dask.config.set(scheduler=None), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [3, 8])) == [[3, 1], [8, 1]]


def test_threads_and_nested_blocks_are_kept_apart():
    def work(count):
        with djoin.track() as outer:
            dask.compute(*map(dask.delayed(slow_tally), range(count)))
            inner = counted(dask.delayed(tally)(1).compute)
        return outer.counters["seen"]["records"], inner["seen"]["records"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [3, 8])) == [(4, 1), (9, 1)]


FIRST_BLOCK = """
import threading, dask, djoin

running, opened = threading.Event(), threading.Event()
other = dask.delayed(lambda: (running.set(), opened.wait()))()
thread = threading.Thread(target=other.compute)
thread.start()
running.wait()
with djoin.track() as run:
    opened.set()
    thread.join()
    dask.delayed(djoin.increment)("seen", "tasks").compute()
assert run.counters == {"seen": {"tasks": 1}}, run.counters
"""


@pytest.mark.processes
def test_the_first_block_opens_while_another_thread_computes():
    subprocess.run([sys.executable, "-c", FIRST_BLOCK], check=True)


def test_a_bag_that_becomes_a_frame_counts_once(any_scheduler):
    def compute():
        left = db.from_sequence(range(10), npartitions=3).map(tally)
        pairs = djoin.join(left, range(5), on=int, broadcast="right")
        assert len(pairs.to_dataframe(columns=["a", "b"]).compute()) == 5

    found = counted(compute)
    assert found["seen"] == {"sum": 45, "records": 10}
    assert (found["join"]["left_rows"], found["join"]["right_rows"]) == (10, 5)


def kept_by(dask_scheduler):
    tracker, tasks = dask_scheduler.plugins["djoin"], dask_scheduler.tasks.values()
    marked = [t for t in tasks if "djoin" in (t.metadata or {}) or "djoin" in (t.annotations or {})]
    return len(tracker.open), len(tracker.closed), len(marked)


def test_the_scheduler_keeps_a_bounded_amount(client):
    kept = []
    for i in range(KEPT_RUNS + 2):
        counted(lambda i=i: kept.append(client.submit(tally, i, pure=False)))
    with pytest.raises(ZeroDivisionError):
        counted(lambda: 1 / 0)
    assert client.run_on_scheduler(kept_by) == (0, KEPT_RUNS, 0)
