"""A run on a cluster, from the client's side."""

import uuid
from typing import Any

from djoin import __version__
from djoin.errors import InputError
from djoin.observe import plugin
from djoin.observe.store import MetricsStore


class RemoteRun:
    def __init__(self, client: Any) -> None:
        self.client, self.name = client, uuid.uuid4().hex
        try:
            client.run_on_scheduler(plugin.install)
        except Exception:
            require_same_version(client)
            raise
        client._send_to_scheduler({"op": "djoin-begin", "run": self.name, "client": client.id})

    def ledger(self) -> MetricsStore:
        found: MetricsStore = self.client.run_on_scheduler(_ledger, self.name)
        return found

    def progress(self) -> tuple[int, int]:
        done, planned = self.client.run_on_scheduler(_progress, self.name)
        return done, planned

    def finish(self, wait: bool) -> MetricsStore:
        self.client._send_to_scheduler({"op": "djoin-seal", "run": self.name})
        found: MetricsStore = self.client.run_on_scheduler(_finish, self.name, wait)
        return found


def _ledger(name: str, dask_scheduler: Any) -> MetricsStore:
    run = dask_scheduler.plugins[plugin.Tracker.name].open.get(name)
    return run.ledger if run else MetricsStore()


def _progress(name: str, dask_scheduler: Any) -> tuple[int, int]:
    run = dask_scheduler.plugins[plugin.Tracker.name].open.get(name)
    return (run.ledger.done, run.ledger.done + len(run.pending)) if run else (0, 0)


async def _finish(name: str, wait: bool, dask_scheduler: Any) -> Any:
    return await dask_scheduler.plugins[plugin.Tracker.name].finish(name, wait)


def require_same_version(client: Any) -> None:
    """The scheduler builds djoin's graphs and the workers run them, so all need this djoin."""

    def version_there() -> str | None:  # Nested, so that it travels without needing djoin.
        try:
            return str(__import__("djoin").__version__)
        except (ImportError, AttributeError):
            return None

    found = {f"The scheduler at {client.scheduler.address}": client.run_on_scheduler(version_there)}
    found |= {f"The worker at {at}": version for at, version in client.run(version_there).items()}
    for machine, version in found.items():
        if version != __version__:
            has = "doesn't have djoin" if version is None else f"has djoin {version}"
            raise InputError(f"{machine} {has}. Install djoin {__version__} there and restart it.")
