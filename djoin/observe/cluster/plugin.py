"""The scheduler plugin that collects task records on a cluster, and keeps the runs.

The plugin annotates each task of a run. An annotated task writes its record into its metadata. The
scheduler passes that on only for an attempt that it accepts, and the plugin takes only the first,
so a task that is retried, stolen or rerun counts once.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from djoin.compat.scheduler import SubmittedGraph, TaskPlugin, add_message_handler, find_plugin
from djoin.graph import group_of, name_of, partition_of, token_of
from djoin.observe.compute import Compute
from djoin.observe.display import dashboard
from djoin.observe.display.views import LISTED_TASKS, RunningTask, RunView, view_of
from djoin.observe.metrics import FAILED, TRACKING_KEY, UNCOUNTED, Place
from djoin.observe.outline import Outline, find_outline, newest_outline
from djoin.observe.state import ABANDONED, CLIENT_LEFT, RunState, Status
from djoin.observe.store import Attempt, MetricsStore, is_djoins, summarised

KEPT_RUNS = 10  # How many ended runs the dashboard shows of blocks, and as many observed ones.
_MOST_OPEN_RUNS = 100  # Each task that ends is looked up in them all, so no more are observed.
# The messages that a client sends when a ``track`` block starts and stops to cover it.
BEGIN, SEAL = "djoin-begin", "djoin-seal"


@dataclass(eq=False)
class _OpenRun:
    """A run whose records the scheduler is still collecting."""

    number: int  # Its number on the dashboard.
    state: RunState
    store: MetricsStore
    # Its clients, and whether the graphs that each submits now are part of it.
    clients: dict[str, bool] = field(default_factory=dict)
    pending: dict[Any, Compute] = field(default_factory=dict)  # The tasks yet to be counted.
    outputs: set[Any] = field(default_factory=set)  # The results that were asked for, until made.
    places: dict[Any, Place] = field(default_factory=dict)  # Where a task's last attempt raised.
    # For each slow task, the partition and the rows of each join that it has reached, by its id.
    partitions: dict[Any, dict[str, tuple[int, int]]] = field(default_factory=dict)
    outcome: tuple[Status, str | None] | None = None  # How the block ended, once it has.


class Tracker(TaskPlugin):
    """The plugin. It holds the open runs by their ids, and views of the last few that ended."""

    name = TRACKING_KEY

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self.open: dict[str, _OpenRun] = {}
        # Apart, so that a few quick computes don't push a named run off the page.
        self.closed: deque[RunView] = deque(maxlen=KEPT_RUNS)
        self._closed_observed: deque[RunView] = deque(maxlen=KEPT_RUNS)
        self._run_numbers = itertools.count(1)
        self._last_outline: Outline | None = None  # The newest when the last graph came.

    def add(self, run_id: str, client: str, name: str) -> None:
        """Add a client to a run. It waits for this, so a run that isn't open later is lost."""
        if run_id not in self.open:
            self.open[run_id] = _OpenRun(next(self._run_numbers), RunState(name), MetricsStore())
        self.open[run_id].clients[client] = False

    def begin(self, run_id: str, client: str, **_: Any) -> None:
        """Count the graphs that a client submits from here on."""
        if run := self.open.get(run_id):
            run.clients[client] = True

    def seal(self, run_id: str, client: str, status: Status, error: str | None, **_: Any) -> None:
        """Admit no more of a client's graphs to a run. The tasks that it has still count."""
        if run := self.open.get(run_id):
            del run.clients[client]
            if not run.clients:  # The last one may yet be lost while it waits for the tasks.
                run.clients[client], run.outcome = False, (status, error)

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
        return sorted([*live, *self.closed, *self._closed_observed], key=lambda view: -view.number)

    def on_graph(self, graph: SubmittedGraph) -> None:
        # Dask renames the tasks that it fuses, but their graph has only just announced itself.
        announced = None if (newest := newest_outline()) is self._last_outline else newest
        self._last_outline = newest
        if UNCOUNTED in graph.annotation_names:
            return
        own = [run for run in self.open.values() if run.clients.get(graph.client)]
        keys = self.due(graph.outputs)
        tracked = [run for run in own if not run.state.is_observed]
        for run in tracked or self._observed_run(graph, keys, own, announced):
            compute = self._under_way(run, graph) or run.store.new_compute(keys)
            new_keys = [key for key in keys if run.pending.get(key) is not compute]
            run.pending.update(dict.fromkeys(new_keys, compute))
            run.outputs.update(key for key in new_keys if key in graph.outputs)
            run.store.expect(compute, new_keys, self.inputs_of)
            self.annotate(new_keys, TRACKING_KEY, not run.state.is_observed)

    def _under_way(self, run: _OpenRun, graph: SubmittedGraph) -> Compute | None:
        """Return the compute with which a graph shares an unfinished task, and so is a part of."""
        shared = (key for key in graph.keys if key in run.pending and self.is_unfinished(key))
        return next(map(run.pending.get, shared), None)

    def _observed_run(
        self,
        graph: SubmittedGraph,
        keys: Sequence[Any],
        earlier: Sequence[_OpenRun],
        announced: Outline | None,
    ) -> list[_OpenRun]:
        """Return the run for a graph outside any block, or none if it isn't to be observed."""
        if found := [run for run in earlier if self._under_way(run, graph)]:
            return found[:1]
        ours = list(filter(is_djoins, {group_of(key): key for key in keys}.values()))
        outlines = map(find_outline, filter(None, map(token_of, ours)))
        outline = next(filter(None, outlines), announced)
        is_full = len(self.open) >= _MOST_OPEN_RUNS
        if is_full or not ours or outline is None or outline.run_name is None:
            return []
        state, number = RunState(outline.run_name, is_observed=True), next(self._run_numbers)
        run = _OpenRun(number, state, MetricsStore(LISTED_TASKS), {graph.client: True})
        self.open[str(number)] = run
        return [run]

    def on_task_finished(
        self, key: Any, worker: str, start: float, seconds: float, metadata: dict[str, Any]
    ) -> None:
        for run in self._runs_of(key):
            attempt = Attempt(worker, start, seconds)
            run.store.add(run.pending.pop(key), key, attempt, metadata.get(TRACKING_KEY))
            run.places.pop(key, None)
            run.partitions.pop(key, None)
            self._settle(run, key)
        self.erase(key, TRACKING_KEY)

    def on_task_event(self, key: Any, message: Any) -> None:
        kind, join_id, *rest = message
        for run in self._runs_of(key):
            if kind == FAILED:
                run.places[key] = Place(join_id, *rest)
            else:
                run.partitions.setdefault(key, {})[join_id] = rest[0], rest[1]

    def on_task_failed(self, key: Any, error: str) -> None:
        for run in self._runs_of(key):
            run.store.add_failure(run.pending[key], key, error, run.places.pop(key, None))
            if run.state.is_observed:
                self._close(str(run.number), "finished", None)

    def on_task_forgotten(self, key: Any) -> None:
        for run in self._runs_of(key):
            del run.pending[key]
            if run.state.is_observed and key in run.outputs:
                run.store.cancellation = ABANDONED
                self._settle(run, key)
        self.erase(key, TRACKING_KEY)

    def _settle(self, run: _OpenRun, key: Any) -> None:
        """Stop waiting for a task. An observed run ends with its last output."""
        run.outputs.discard(key)
        if run.state.is_observed and not run.outputs:
            self._close(str(run.number), "finished", None)

    def on_client_left(self, client: str) -> None:
        for run_id in [run_id for run_id, run in self.open.items() if client in run.clients]:
            self._close(run_id, *CLIENT_LEFT)

    def _runs_of(self, key: Any) -> list[_OpenRun]:
        return [run for run in self.open.values() if key in run.pending]

    def _view(self, run: _OpenRun) -> RunView:
        running = [
            RunningTask(
                name_of(key),
                partition_of(key),
                worker,
                seconds,
                run.store.usual_seconds(run.pending[key], key),
                run.partitions.get(key, {}),
            )
            for key, worker, seconds in (self.running() if run.state.status == "running" else ())
            if key in run.pending
        ]
        return view_of(summarised([run.store], LISTED_TASKS), run.state, run.number, running)

    def _close(self, run_id: str, status: Status, error: str | None) -> None:
        """End a run as its block did. Its tasks may still show that it failed or was cancelled."""
        run = self.open.pop(run_id)
        run.state = run.state.ended(status, error)
        if run.outputs:
            run.store.cancellation = ABANDONED
        for key in run.pending:
            if not self._runs_of(key):
                self.erase(key, TRACKING_KEY)
        (self._closed_observed if run.state.is_observed else self.closed).append(self._view(run))


def install(dask_scheduler: Any) -> None:
    """Give a scheduler the plugin, the live page and the Prometheus metrics, unless it has them."""
    if find_plugin(dask_scheduler, Tracker.name) is not None:
        return
    tracker = Tracker(dask_scheduler)
    add_message_handler(dask_scheduler, BEGIN, tracker.begin)
    add_message_handler(dask_scheduler, SEAL, tracker.seal)
    dask_scheduler.add_plugin(tracker)
    dashboard.install(dask_scheduler, tracker)
