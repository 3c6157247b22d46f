"""The insides of a Dask worker, and the pickler that distributed sends objects with."""

from djoin.compat import private_imports, require_attributes

with private_imports():
    from distributed import Worker
    from distributed.protocol.pickle import dumps

__all__ = ["dumps", "hosts_worker"]

require_attributes(Worker, "_instances")


def hosts_worker() -> bool:
    """Return whether this process has a Dask worker."""
    return bool(Worker._instances)
