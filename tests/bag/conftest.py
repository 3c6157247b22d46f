import dask
import pytest


@pytest.fixture(autouse=True)
def _threads():
    """A bag's default is a new pool of processes for every compute."""
    with dask.config.set(scheduler="threads"):
        yield
