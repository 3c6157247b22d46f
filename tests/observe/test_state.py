"""A run's name, status and error, which are the same wherever they are shown."""

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from urllib.request import urlopen

import dask
import dask.bag as db
import pandas as pd
import pytest
from distributed import Client, Event, secede, wait
from playwright.sync_api import expect

import djoin
from tests.support import keyed


def boom(part):
    raise ZeroDivisionError("secret")


def repeated_keys(validate, strategy):
    left, right = keyed(["secret", "b", "c", "secret"], 2), keyed(["secret", "b"], 2)
    sides = (right, left) if validate == "m:1" else (left, right)
    return djoin.join(*sides, validate=validate, strategy=strategy, name="enrich")


def test_a_run_that_finishes(anywhere):
    before = time.time()
    with djoin.track("nightly") as run:
        djoin.join(keyed([1, 2], 2), keyed([2])).compute()
        assert (run.name, run.status, run.error) == ("nightly", "running", None)
    assert (run.status, run.error) == ("finished", None)
    assert 0 < run.duration == run.duration < time.time() - before
    assert repr(run).splitlines()[-1].startswith("nightly: finished, ")


def test_a_run_is_named_after_its_script(monkeypatch):
    for file, name in (
        ("/jobs/load.py", "load.py"),
        ("/etl/__main__.py", "etl"),
        (None, "interactive"),
    ):
        monkeypatch.setattr(sys.modules["__main__"], "__file__", file, raising=False)
        with djoin.track() as run:
            assert run.name == name
    with pytest.raises(djoin.InputError, match="must be text"):
        djoin.track(True)


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])
@pytest.mark.parametrize("validate", ["1:1", "m:1"])
def test_a_failed_check_names_its_join_and_stage_but_no_key(anywhere, validate, strategy):
    with pytest.raises(djoin.DJoinError, match="secret") as raised, djoin.track() as run:
        repeated_keys(validate, strategy).compute()
    assert run.status == "failed"
    assert run.error.startswith(f"{raised.type.__name__} in enrich, stage ")
    assert run.error in repr(run)
    assert run.error in run._repr_html_()
    assert "secret" not in run._repr_html_()


def test_an_error_in_the_step_after_a_join(anywhere):
    joined = djoin.join(keyed([1, 2], 2), keyed([2]))
    with pytest.raises(ZeroDivisionError), djoin.track() as run:
        joined.map_partitions(boom, meta=joined._meta).compute()
    assert (run.status, run.error) == ("failed", "ZeroDivisionError in the task boom")


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [
        (OSError("secret"), "failed", "OSError"),
        (KeyboardInterrupt(), "cancelled", "KeyboardInterrupt"),
        (SystemExit(3), "failed", "SystemExit"),
        (SystemExit(0), "finished", None),
    ],
)
def test_a_block_that_raises(anywhere, error, status, cause):
    with pytest.raises(type(error)), djoin.track() as run:
        raise error
    assert (run.status, run.error) == (status, cause)


def test_a_failure_that_the_block_catches_still_fails_the_run(anywhere):
    with djoin.track() as run, suppress(ZeroDivisionError):
        dask.delayed(boom)(1).compute()
    assert (run.status, run.error) == ("failed", "ZeroDivisionError in the task boom")


@pytest.mark.processes
def test_a_failure_on_other_processes_that_the_block_catches():
    options = {"scheduler": "processes", "num_workers": 1}
    with djoin.track() as run, pytest.raises(djoin.ValidationError) as raised:
        repeated_keys("m:1", "broadcast").compute(**options)
    assert (run.status, run.error) == (
        "failed",
        "ValidationError in enrich, stage build, partition 0",
    )
    assert not any("origin" in name for name in vars(raised.value))
    with djoin.track() as run, suppress(ZeroDivisionError):
        db.from_sequence([1]).map(boom).compute(num_workers=1)
    assert (run.status, run.error) == ("failed", "ZeroDivisionError in the task boom")


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_ctrl_c_that_the_block_catches_cancels_the_run(scheduler):
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with djoin.track() as run, pytest.raises(KeyboardInterrupt):
            dask.delayed(interrupt)().compute(scheduler=scheduler)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert (run.status, run.error) == ("cancelled", "KeyboardInterrupt")


def test_a_failure_that_nobody_waits_for(client):
    with djoin.track() as run:
        kept = repeated_keys("1:1", "shuffle").persist()
    assert run.status == "failed"
    assert " in enrich, stage join, partition " in run.error
    del kept


def test_a_retry_that_succeeds_is_no_failure(client, tmp_path):
    def fail_once(record):
        if not Path(tmp_path, "failed").exists():
            Path(tmp_path, "failed").touch()
            raise OSError
        return record

    joined = djoin.join(db.from_sequence([1], npartitions=1), [1], on=fail_once)
    with djoin.track() as run:
        assert client.compute(joined, retries=1).result() == [(1, 1)]
    assert (run.status, run.error) == ("finished", None)


def held_join(event):
    """A join of which one of four partitions waits for the event."""

    def hold(part):
        if 0 in part.k.to_numpy():
            secede()  # So that no other task waits for this thread.
            Event(event).wait(60)
        return part

    left = keyed(range(400), 4)
    return djoin.join(left.map_partitions(hold, meta=left._meta), pd.DataFrame({"k": range(400)}))


def test_each_end_on_the_page_in_the_report_and_in_prometheus(client, dashboard, report):
    runs = {}
    with pytest.raises(djoin.DJoinError), djoin.track("checked") as runs["checked"]:
        repeated_keys("m:1", "broadcast").compute()
    with djoin.track("dropped") as runs["dropped"]:
        future = client.compute(held_join("dropped"))
        while not runs["dropped"].counters.get("join", {}).get("output_rows"):
            time.sleep(0.01)
        future.cancel()
    Event("dropped", client).set()
    with djoin.track("well") as runs["well"]:
        wait(djoin.join(keyed([1]), keyed([1])).persist())
    assert [run.status for run in runs.values()] == ["failed", "cancelled", "finished"]
    assert 0 < runs["dropped"].counters["join"]["output_rows"] < 400
    metrics = urlopen(client.dashboard_link.removesuffix("status") + "metrics").read().decode()
    for name, run in runs.items():
        assert f'error="{run.error or ""}",name="{name}"' in metrics
        assert f'status="{run.status}"}} {run.duration}' in metrics
        for opened in (lambda: dashboard(name), lambda: report(run).locator("section")):  # noqa: B023
            section = opened()
            text = section.inner_text()
            assert section.locator(".status").inner_text() == run.status
            assert (f"{run.error}. The counts are partial" in text) == (name != "well")
            assert "secret" not in text
            assert "inner join on k" in text


@pytest.mark.parametrize("is_done", [True, False])
def test_a_client_that_closes_inside_the_block(client, dashboard, is_done):
    name = f"closed {is_done}"
    with (
        Client(client.scheduler.address, set_as_default=False) as other,
        dask.config.set(scheduler=other),
        djoin.track(name) as run,
    ):
        djoin.join(keyed([1, 2], 2), keyed([2])).compute()
        kept = None if is_done else other.submit(time.sleep, 2, pure=False)
        other.close()
    del kept
    assert run.counters["join"]["left_unmatched"] == 1
    assert run.status == ("finished" if is_done else "cancelled")
    expect(dashboard(name).locator(".status")).to_have_text(run.status)


def test_a_second_client_of_the_scheduler_is_part_of_the_run(client, page, dashboard):
    with djoin.track("two clients") as run:
        with Client(client.scheduler.address, set_as_default=False) as other:
            other.compute(djoin.join(keyed([1, 2], 2), keyed([2]), name="theirs")).result()
        djoin.join(keyed([1, 2], 2), keyed([2]), name="ours").compute()
    assert (run.status, list(run.counters)) == ("finished", ["theirs", "ours"])
    assert dashboard("two clients").locator(".join").count() == 2
    assert page.locator("nav tr", has_text="two clients").count() == 1


LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
JOIN = "djoin.join(pd.DataFrame({'k': [1, 2]}), pd.DataFrame({'k': [2]})).compute()"
OWN = "Client(n_workers=1, processes=False, protocol='tcp', **LOOPBACK)"


@pytest.mark.parametrize(
    "job",
    [
        f"client = Client(get_client().scheduler.address)\n{JOIN}",
        f"with {OWN}:\n    {JOIN}",
        f"{JOIN}\nget_client().close()",
    ],
    ids=["its own client", "its own cluster", "closes the client"],
)
def test_a_submitted_job_and_its_clients(client, dashboard, tmp_path, job):
    script, counters = tmp_path / f"{tmp_path.name}.py", tmp_path / "counters.json"
    script.write_text(
        f"import djoin, pandas as pd\nfrom distributed import *\n{LOOPBACK = }\n{job}"
    )
    options = "--scheduler", client.scheduler.address, "--counters", counters
    command = [sys.executable, "-m", "djoin", "submit", script, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "Warning" in done.stderr) == (0, False), done.stderr
    assert json.loads(counters.read_text())["join"]["left_unmatched"] == 1
    assert f"{script.name}: finished" in done.stderr
    section = dashboard(script.name)
    expect(section.locator(".status")).to_have_text("finished")
    assert ("left_unmatched" in section.inner_text()) == (OWN not in job)


@pytest.mark.parametrize("strategy", ["broadcast", "shuffle"])
@pytest.mark.slow
def test_a_head_leaves_the_counters_of_a_whole_compute(anywhere, strategy):
    options = {"strategy": strategy, "npartitions": 4 if strategy == "shuffle" else None}
    frame = djoin.join(keyed(range(400), 4), keyed(range(400)), name="frame", **options)
    records = db.from_sequence([(i,) for i in range(400)], npartitions=4)
    bag = djoin.join(records, records, on=itemgetter(0), name="bag", **options)
    with djoin.track() as run:
        dask.compute(frame), dask.compute(bag)
        whole = run.counters
        frame.head(), frame.partitions[1].compute(), frame.to_delayed()[2].compute()
        bag.take(1), bag.to_delayed()[0].compute()
        assert run.counters == whole
    assert whole["frame"]["output_rows"] == whole["bag"]["output_rows"] == 400
    with djoin.track() as run:
        frame.head()
        assert 0 < run.counters["frame"]["output_rows"] < 400
        frame.compute()
    assert run.counters["frame"] == whole["frame"]
