"""The scheduler plugin that keeps each client's runs.

A task writes its record into its metadata. The scheduler passes that on only for an attempt
that it accepts, and the plugin takes only the first, so retries, steals and reruns count once.
"""

import asyncio
import itertools
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from distributed import SchedulerPlugin

from djoin.observe import dashboard
from djoin.observe.metrics import MARK
from djoin.observe.store import MetricsStore
from djoin.observe.views import RunView, view_of

KEPT_RUNS = 10
_UNFINISHED = ("waiting", "queued", "processing", "no-worker")


@dataclass
class _OpenRun:
    client: str
    number: int
    started: float = field(default_factory=time.time)
    ledger: MetricsStore = field(default_factory=MetricsStore)
    pending: dict[Any, int] = field(default_factory=dict)  # Task key to its compute.
    sealed: bool = False  # The block has ended, so later graphs are not its own.


class Tracker(SchedulerPlugin):  # type: ignore[misc]
    name = "djoin"

    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self.open: dict[str, _OpenRun] = {}
        self.closed: deque[RunView] = deque(maxlen=KEPT_RUNS)
        self._numbers = itertools.count(1)

    def begin(self, run: str, client: str, **_: Any) -> None:
        self.open[run] = _OpenRun(client, next(self._numbers))

    def seal(self, run: str, **_: Any) -> None:
        self.open[run].sealed = True

    def update_graph(self, scheduler: Any, *, client: str, tasks: list[Any], **_: Any) -> None:
        for run in self.open.values():
            if run.client != client or run.sealed:
                continue
            # A graph that joins work still under way is part of that compute.
            under_way = (run.pending[k] for k in tasks if k in run.pending and self._unfinished(k))
            compute = next(under_way, None) or run.ledger.new_compute()
            new = [
                k for k in tasks if scheduler.tasks[k].state in ("released", "waiting", "queued")
            ]
            new = [key for key in new if run.pending.get(key) != compute]
            run.pending.update(dict.fromkeys(new, compute))
            run.ledger.expect(compute, new)
            for task in map(scheduler.tasks.get, new):
                task.annotations = {**(task.annotations or {}), MARK: True}

    def transition(self, key: Any, start: str, finish: str, *args: Any, **details: Any) -> None:
        if finish not in ("memory", "forgotten"):
            return
        record = (details.get("metadata") or {}).get(MARK)
        for run in self.open.values():
            compute = run.pending.pop(key, None)
            if compute is not None and finish == "memory":
                run.ledger.add(compute, key, details.get("worker", ""), record)
        self._unmark(key)

    def remove_client(self, scheduler: Any, client: str) -> None:
        for run in [name for name, run in self.open.items() if run.client == client]:
            self._close(run)

    async def finish(self, run: str, wait: bool) -> MetricsStore:
        while run not in self.open or not self.open[run].sealed:  # Its messages are on their way.
            await asyncio.sleep(0.001)
        found, pause = self.open[run], 0.005
        while wait and run in self.open and any(map(self._unfinished, found.pending)):
            await asyncio.sleep(pause := min(2 * pause, 0.2))
        if run in self.open:
            self._close(run)
        return found.ledger

    def views(self) -> list[RunView]:
        """Newest first."""
        live = [view_of(r.ledger.summary(), r.number, r.started, True) for r in self.open.values()]
        return sorted([*live, *self.closed], key=lambda view: -view.number)

    def _close(self, name: str) -> None:
        run = self.open.pop(name)
        for key in run.pending:
            if not any(key in other.pending for other in self.open.values()):
                self._unmark(key)
        self.closed.append(view_of(run.ledger.summary(), run.number, run.started, False))

    def _unfinished(self, key: Any) -> bool:
        return key in self.scheduler.tasks and self.scheduler.tasks[key].state in _UNFINISHED

    def _unmark(self, key: Any) -> None:
        task = self.scheduler.tasks.get(key)
        for held in (task.annotations, task.metadata) if task else ():
            if held:
                held.pop(MARK, None)


def install(dask_scheduler: Any) -> None:
    """Add the plugin, the page and the metrics, unless they are there."""
    if Tracker.name in dask_scheduler.plugins:
        return
    tracker = Tracker(dask_scheduler)
    dask_scheduler.add_plugin(tracker)
    # These come in the client's own stream, and so in order with its graphs.
    dask_scheduler.stream_handlers.update(
        {"djoin-begin": tracker.begin, "djoin-seal": tracker.seal}
    )
    dashboard.install(dask_scheduler, tracker)
