"""The scheduler plugin that collects task records on a cluster, and keeps each client's runs.

While a client has a run open, the plugin annotates each task that the client submits. An annotated
task writes its record into its metadata. The scheduler passes that on only for an attempt that it
accepts, and the plugin takes only the first, so a task that is retried, stolen or rerun counts
once.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from djoin.compat.scheduler import TaskPlugin, add_message_handler, find_plugin
from djoin.observe.display import dashboard
from djoin.observe.display.views import RunView, view_of
from djoin.observe.metrics import TRACKING_KEY, Place
from djoin.observe.state import CLIENT_LEFT, RunState, Status
from djoin.observe.store import MetricsStore

KEPT_RUNS = 10  # How many ended runs the dashboard shows.
# The messages that a client sends at the start and at the end of a ``track`` block.
BEGIN, SEAL = "djoin-begin", "djoin-seal"


@dataclass
class _OpenRun:
    """A run whose records the scheduler is still collecting."""

    client: str
    number: int  # Its number on the dashboard.
    state: RunState
    store: MetricsStore = field(default_factory=MetricsStore)
    # The key of each task that is yet to be counted, and the number of its compute.
    pending: dict[Any, int] = field(default_factory=dict)
    outputs: set[Any] = field(default_factory=set)  # The results that were asked for, until made.
    places: dict[Any, Place] = field(default_factory=dict)  # Where a task's last attempt raised.
    begun: bool = False  # The block has started, so the client's graphs are part of it.
    # How the block ended, once it has. The client's later graphs aren't part of the run.
    outcome: tuple[Status, str | None] | None = None


class Tracker(TaskPlugin):
    """The plugin. It holds the open runs by their ids, and views of the last few that ended."""

    name = TRACKING_KEY

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self.open: dict[str, _OpenRun] = {}
        self.closed: deque[RunView] = deque(maxlen=KEPT_RUNS)
        self._run_numbers = itertools.count(1)

    def add(self, run_id: str, client: str, name: str) -> None:
        """Open a run. Its client waits for this, so a run that isn't open later has been lost."""
        self.open[run_id] = _OpenRun(client, next(self._run_numbers), RunState(name))

    def begin(self, run_id: str, **_: Any) -> None:
        """Start a run, so that it counts the graphs that its client submits from here on."""
        if run := self.open.get(run_id):
            run.begun = True

    def seal(self, run_id: str, status: Status, error: str | None, **_: Any) -> None:
        """Admit no more graphs to a run. The tasks that it already has still count."""
        if run := self.open.get(run_id):
            run.outcome = status, error

    async def finish(self, run_id: str, *, wait: bool) -> tuple[MetricsStore, float] | None:
        """Close a run, and return its store and its seconds, or None if it is lost.

        ``wait`` lets its tasks end first.
        """
        pause = 0.0005
        while run := self.open.get(run_id):
            # This call may overtake the message that seals the run.
            if run.outcome and not (wait and any(map(self.is_unfinished, run.pending))):
                self._close(run_id, *run.outcome)
                return run.store, run.state.duration
            await asyncio.sleep(pause := min(2 * pause, 0.2))
        return None

    def views(self) -> list[RunView]:
        """Return the open and the recent runs, newest first."""
        live = list(map(self._view, self.open.values()))
        return sorted([*live, *self.closed], key=lambda view: -view.number)

    def on_graph(self, client: str, keys: list[Any], outputs: Collection[Any]) -> None:
        for run in self.open.values():
            if run.client != client or run.outcome or not run.begun:
                continue
            # A graph that shares a task with a compute still under way is part of that compute.
            under_way = (run.pending[k] for k in keys if k in run.pending and self.is_unfinished(k))
            compute = next(under_way, None) or run.store.new_compute()
            new_keys = [key for key in self.unstarted(keys) if run.pending.get(key) != compute]
            run.pending.update(dict.fromkeys(new_keys, compute))
            run.outputs.update(key for key in new_keys if key in outputs)
            run.store.expect(compute, new_keys)
            run.store.add_outlines(compute, new_keys, self.constant)
            self.annotate(new_keys, TRACKING_KEY)

    def on_task_finished(
        self, key: Any, worker: str, seconds: float, metadata: dict[str, Any]
    ) -> None:
        record = metadata.get(TRACKING_KEY)
        for run in self.open.values():
            compute = run.pending.pop(key, None)
            if compute is not None:
                run.store.add(compute, key, worker, seconds, record)
            run.outputs.discard(key)
            run.places.pop(key, None)
        self.erase(key, TRACKING_KEY)

    def on_task_event(self, key: Any, message: Any) -> None:
        for run in self.open.values():
            if key in run.pending:
                run.places[key] = Place(*message)

    def on_task_failed(self, key: Any, error: str) -> None:
        for run in self.open.values():
            if key in run.pending:
                run.store.add_failure(key, error, run.places.pop(key, None))

    def on_task_forgotten(self, key: Any) -> None:
        for run in self.open.values():
            run.pending.pop(key, None)
        self.erase(key, TRACKING_KEY)

    def on_client_left(self, client: str) -> None:
        for run_id in [run_id for run_id, run in self.open.items() if run.client == client]:
            self._close(run_id, *CLIENT_LEFT)

    def _view(self, run: _OpenRun) -> RunView:
        is_open = run.state.status == "running"
        running = [task for task in self.running() if is_open and task[0] in run.pending]
        return view_of(run.store.summary(), run.state, run.number, running)

    def _close(self, run_id: str, status: Status, error: str | None) -> None:
        run = self.open.pop(run_id)
        run.state, run.store.abandoned = run.state.ended(status, error), bool(run.outputs)
        for key in run.pending:
            if not any(key in other.pending for other in self.open.values()):
                self.erase(key, TRACKING_KEY)
        self.closed.append(self._view(run))


def install(dask_scheduler: Any) -> None:
    """Give a scheduler the plugin, the live page and the Prometheus metrics, unless it has them."""
    if find_plugin(dask_scheduler, Tracker.name) is not None:
        return
    tracker = Tracker(dask_scheduler)
    add_message_handler(dask_scheduler, BEGIN, tracker.begin)
    add_message_handler(dask_scheduler, SEAL, tracker.seal)
    dask_scheduler.add_plugin(tracker)
    dashboard.install(dask_scheduler, tracker)
