"""The client's end of a run on a cluster. The scheduler's end is in ``plugin``."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from djoin import __version__
from djoin.compat.client import client_id, is_connected, scheduler_address, send_in_order
from djoin.compat.scheduler import find_plugin
from djoin.errors import DJoinError, InputError
from djoin.messages import Message
from djoin.observe.cluster import plugin
from djoin.observe.state import Status
from djoin.observe.store import MetricsStore


class RemoteRun:
    """A handle on a run that one scheduler keeps. Creating it opens the run, for a first client.

    Each client's start and end are sent in order with its graphs, so the run covers exactly the
    graphs that are submitted between them.
    """

    def __init__(self, client: Any, name: str) -> None:
        self.id, self.address, self._name = uuid.uuid4().hex, scheduler_address(client), name
        self.clients: list[Any] = []
        self.add(client)

    def add(self, client: Any) -> None:
        """Cover a client of this scheduler from here on."""
        try:
            client.run_on_scheduler(_add, self.id, client_id(client), self._name)
        except Exception:
            require_same_version(client)
            raise
        send_in_order(client, plugin.BEGIN, run_id=self.id)
        self.clients.append(client)

    def remove(self, client: Any, status: Status, error: str | None) -> None:
        """Stop covering a client. If it is the last, the run's block has ended in this way."""
        send_in_order(client, plugin.SEAL, run_id=self.id, status=status, error=error)
        self.clients.remove(client)

    def snapshot(self) -> MetricsStore:
        """Return a copy of what the scheduler has collected so far."""
        store: MetricsStore = self._ask(_snapshot)
        return store

    def progress(self) -> tuple[int, int]:
        """Return how many tasks are done, and how many are planned."""
        done, planned = self._ask(_progress)
        return done, planned

    def finish(
        self, status: Status, error: str | None, *, wait: bool
    ) -> tuple[MetricsStore, float]:
        """Close the run, and return its store and its seconds. ``wait`` lets its tasks end first.

        ``status`` and ``error`` say how its block ended.
        """
        self._ask(_progress)  # A new scheduler would drop a client that sent it the next message.
        first = self.clients[0]
        for client in list(self.clients):
            self.remove(client, status, error)
        store, seconds = self._ask(_finish, wait, client=first)
        return store, seconds

    def _ask(self, func: Callable[..., Any], *args: Any, client: Any = None) -> Any:
        """Return a function's answer about this run. Raise if the scheduler no longer has it."""
        answer, client = None, client or next(iter(self.clients), None)
        if client is not None and is_connected(client):
            with suppress(OSError):
                answer = client.run_on_scheduler(func, self.id, *args)
        if answer is None:
            raise DJoinError(
                Message(
                    f"The scheduler at {self.address} restarted or lost this client inside a "
                    "djoin.track() block, so the block's counters are gone.",
                    "run the work again",
                )
            )
        return answer


# The next five run on the scheduler, which Dask passes to a parameter named ``dask_scheduler``.


def _add(run_id: str, client: str, name: str, dask_scheduler: Any) -> None:
    plugin.install(dask_scheduler)
    find_plugin(dask_scheduler, plugin.Tracker.name).add(run_id, client, name)


def _tracker(run_id: str, dask_scheduler: Any) -> plugin.Tracker | None:
    """Return the plugin, if it has this run open."""
    tracker: plugin.Tracker | None = find_plugin(dask_scheduler, plugin.Tracker.name)
    return tracker if tracker and run_id in tracker.open else None


def _snapshot(run_id: str, dask_scheduler: Any) -> MetricsStore | None:
    tracker = _tracker(run_id, dask_scheduler)
    return tracker.open[run_id].store if tracker else None


def _progress(run_id: str, dask_scheduler: Any) -> tuple[int, int] | None:
    if not (tracker := _tracker(run_id, dask_scheduler)):
        return None
    run = tracker.open[run_id]
    return run.store.done, run.store.done + len(run.pending)


async def _finish(
    run_id: str, wait: bool, dask_scheduler: Any
) -> tuple[MetricsStore, float] | None:
    tracker = _tracker(run_id, dask_scheduler)
    return await tracker.finish(run_id, wait=wait) if tracker else None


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
