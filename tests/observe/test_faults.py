"""A worker is killed in the middle of a join, on the real scheduler and worker commands."""

import os
import signal

import dask
import pytest
from distributed import Client

import djoin
from tests.processes import real_cluster
from tests.support import keyed


def counted_rows(part):
    djoin.increment("input", "rows", len(part))
    return part


def die_once(part, marker, partition_info=None):
    """Runs after the join, so the worker dies holding pieces and finished partitions."""
    if marker and partition_info["number"] == 3:
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return part
        os.kill(os.getpid(), signal.SIGKILL)
    return part


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with real_cluster(tmp_path_factory.mktemp("cluster"), 1) as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("strategy", "exchange"), [("shuffle", "tasks"), ("shuffle", "p2p"), ("broadcast", "tasks")]
)
def test_a_killed_worker_changes_no_count(cluster, tmp_path, strategy, exchange):
    def run(marker):
        left = keyed([*range(4000), None], 8)
        left = left.map_partitions(counted_rows, meta=left._meta)
        result = djoin.join(left, keyed(range(3000, 5000), 4), how="outer", strategy=strategy)
        with djoin.track() as run:
            keys = result.map_partitions(die_once, marker, meta=result._meta).compute().k
        return run.counters, sorted(keys.dropna())

    cluster.add_worker()
    with (
        Client(scheduler_file=cluster.file) as client,
        dask.config.set({"djoin.exchange": exchange}),
    ):
        client.wait_for_workers(2)
        calm, disturbed = run(None), run(tmp_path / "killed")
        assert len(client.nthreads()) == 1
    assert disturbed == calm
    assert calm[1] == list(range(5000))
    assert (calm[0]["input"]["rows"], calm[0]["join"]["left_unmatched"]) == (4001, 3001)
