import gc

import dask
import pytest
from distributed import Client, LocalCluster

from tests.stores import s3_options as s3_options
from tests.stores import store as store

gc.set_threshold(50_000)  # Collecting among the imports' objects takes much of the tests' time.


@pytest.fixture(autouse=True)
def no_pause(request, monkeypatch):
    """A commit waits for other programs' listings, which only the tests that ask for it have."""
    if "real_pause" not in request.fixturenames:
        monkeypatch.setattr("djoin.storage.dataset.publication._LONGEST_PAUSE", 0)


@pytest.fixture
def real_pause():
    pass


# The fixtures that start processes, and the parameters with which a test asks for some.
STARTING_FIXTURES = {"shared_client", "small_worker", "cluster", "connected", "browser"}
STARTING_PARAMETERS = {"processes", "cluster", "distributed", "workers"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        asks = any(isinstance(x, str) and x in STARTING_PARAMETERS for x in values)
        if asks or STARTING_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker("processes")


@pytest.fixture(scope="session")
def shared_client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(shared_client, request):
    """Two real worker processes, as the default scheduler for one test."""
    assert request.node.get_closest_marker("processes"), "Mark this test, to keep make test quick."
    with dask.config.set(scheduler=shared_client), shared_client.as_current():
        yield shared_client


@pytest.fixture
def eager_routes(monkeypatch):
    """Spread and filter even a handful of rows. For local threads only."""
    monkeypatch.setattr("djoin.shuffle.sampling.FEWEST_HOT_ROWS", 2)
    monkeypatch.setattr("djoin.shuffle.sampling.FEWEST_FILTERED_ROWS", 1)
