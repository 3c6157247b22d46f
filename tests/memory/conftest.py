from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture
def small_worker(tmp_path):
    """Return a context manager that runs real worker processes, and gives their client.

    The client is the default scheduler inside the block. No task is tried again after its worker
    dies, and the test fails if the nanny had to restart the worker.
    """

    @contextmanager
    def start(threads=1, memory="800MiB", workers=1):
        settings = {
            "distributed.scheduler.allowed-failures": 0,
            "temporary-directory": str(tmp_path),
        }
        sizes = {"n_workers": workers, "threads_per_worker": threads, "memory_limit": memory}
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            dask.config.set(settings),
            LocalCluster(processes=True, **sizes, **local) as cluster,
            Client(cluster) as client,
        ):
            first = [nanny.pid for nanny in cluster.workers.values()]
            yield client
            assert [x.pid for x in cluster.workers.values()] == first, "a worker was restarted"

    return start
