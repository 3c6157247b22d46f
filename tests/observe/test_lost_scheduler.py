"""A ``track`` block ends with an error if its scheduler no longer has the run."""

import threading

import pytest
from distributed import Client, Event

import djoin
from tests.processes import ROOT, real_cluster, until

LOST = "restarted or lost this client inside a djoin.track"
exhaustive = pytest.mark.exhaustive


@pytest.mark.parametrize(
    "successor",
    ["preloaded", pytest.param("plain", marks=exhaustive), pytest.param(None, marks=exhaustive)],
)
@pytest.mark.processes
def test_the_scheduler_restarts(tmp_path, successor):
    with real_cluster(tmp_path, 0) as cluster, Client(cluster.info["address"]) as client:

        def restart():
            port = cluster.info["address"].rpartition(":")[2]
            cluster.scheduler.kill()
            until(lambda: client.status != "running")
            if successor:
                preload = ["--preload", "djoin"] if successor == "preloaded" else []
                cluster.start("scheduler", "--port", port, *preload, PYTHONPATH=str(ROOT))
                until(lambda: client.status == "running")

        with pytest.raises(djoin.DJoinError, match=LOST), djoin.track():
            restart()
        if successor:
            with djoin.track() as run:
                pass
            assert run.counters == {}


def drop_runs(client_id, dask_scheduler):
    """Do what the scheduler does to the plugin when it loses a client's connection."""
    dask_scheduler.plugins["djoin"].remove_client(dask_scheduler, client_id)


def is_sealed(dask_scheduler):
    return any(run.outcome for run in dask_scheduler.plugins["djoin"].open.values())


def test_the_run_is_lost_while_the_block_waits_for_its_tasks(client):
    def drop():
        until(lambda: client.run_on_scheduler(is_sealed))
        client.run_on_scheduler(drop_runs, client.id)

    def start_work():
        threading.Thread(target=drop).start()
        return client.submit(event.wait)

    event = Event(client=client)
    try:
        with pytest.raises(djoin.DJoinError, match=LOST), djoin.track():
            future = start_work()
    finally:
        event.set()
    assert future.result()
