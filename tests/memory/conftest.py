from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture
def small_worker(tmp_path):
    """Return a context manager that runs one real worker process, and gives its client.

    The client is the default scheduler inside the block. No task is tried again after its worker
    dies, and the test fails if the nanny had to restart the worker.
    """

    @contextmanager
    def start(threads=1, memory="800MiB"):
        settings = {
            "distributed.scheduler.allowed-failures": 0,
            "temporary-directory": str(tmp_path),
        }
        sizes = {"n_workers": 1, "threads_per_worker": threads, "memory_limit": memory}
        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with (
            dask.config.set(settings),
            LocalCluster(processes=True, **sizes, **local) as cluster,
            Client(cluster) as client,
        ):
            (nanny,) = cluster.workers.values()
            first = nanny.pid
            yield client
            assert nanny.pid == first, "the worker was restarted"

    return start
