"""The client's end of a run on a cluster. The scheduler's end is in ``plugin``."""

import uuid
from typing import Any

from djoin import __version__
from djoin.compat.client import client_id, scheduler_address, send_in_order
from djoin.compat.scheduler import find_plugin
from djoin.errors import InputError
from djoin.messages import Message
from djoin.observe import plugin
from djoin.observe.store import MetricsStore


class RemoteRun:
    """A handle on a run that the scheduler keeps. Creating it opens the run.

    The run's start and end are sent in order with the client's graphs, so it covers exactly the
    graphs that are submitted between them.
    """

    def __init__(self, client: Any) -> None:
        self.client, self.id = client, uuid.uuid4().hex
        try:
            client.run_on_scheduler(plugin.install)
        except Exception:
            require_same_version(client)
            raise
        send_in_order(client, plugin.BEGIN, run_id=self.id, client=client_id(client))

    def snapshot(self) -> MetricsStore:
        """Return a copy of what the scheduler has collected so far."""
        store: MetricsStore = self.client.run_on_scheduler(_snapshot, self.id)
        return store

    def progress(self) -> tuple[int, int]:
        """Return how many tasks are done, and how many are planned."""
        done, planned = self.client.run_on_scheduler(_progress, self.id)
        return done, planned

    def finish(self, *, wait: bool) -> MetricsStore:
        """Close the run and return its store. With ``wait``, first let its tasks end."""
        send_in_order(self.client, plugin.SEAL, run_id=self.id)
        store: MetricsStore = self.client.run_on_scheduler(_finish, self.id, wait)
        return store


# The next four run on the scheduler, which Dask passes to a parameter named ``dask_scheduler``.


def _tracker(dask_scheduler: Any) -> plugin.Tracker:
    tracker: plugin.Tracker = find_plugin(dask_scheduler, plugin.Tracker.name)
    return tracker


def _snapshot(run_id: str, dask_scheduler: Any) -> MetricsStore:
    run = _tracker(dask_scheduler).open.get(run_id)
    return run.store if run else MetricsStore()


def _progress(run_id: str, dask_scheduler: Any) -> tuple[int, int]:
    run = _tracker(dask_scheduler).open.get(run_id)
    return (run.store.done, run.store.done + len(run.pending)) if run else (0, 0)


async def _finish(run_id: str, wait: bool, dask_scheduler: Any) -> MetricsStore:
    return await _tracker(dask_scheduler).finish(run_id, wait=wait)


def require_same_version(client: Any) -> None:
    """Raise unless the scheduler and every worker have this version of djoin.

    All of them need it, since the scheduler builds djoin's graphs and the workers run them.
    """

    # A nested function is pickled by value, so it runs where djoin isn't installed.
    def installed_version() -> str | None:
        try:
            return str(__import__("djoin").__version__)
        except (ImportError, AttributeError):
            return None

    scheduler = f"The scheduler at {scheduler_address(client)}"
    versions = {scheduler: client.run_on_scheduler(installed_version)}
    for address, version in client.run(installed_version).items():
        versions[f"The worker at {address}"] = version
    for machine, version in versions.items():
        if version != __version__:
            has = "doesn't have djoin" if version is None else f"has djoin {version}"
            raise InputError(
                Message(f"{machine} {has}.", f"install djoin {__version__} there and restart it")
            )
