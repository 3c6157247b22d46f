"""The ``Run`` that ``djoin.track`` yields, and the block that fills it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from djoin.compat.client import current_client, is_connected, is_reconnecting
from djoin.observe import local
from djoin.observe.display import render
from djoin.observe.display.progress import shown_in_notebook
from djoin.observe.display.views import view_of
from djoin.observe.metrics import too_many_counters
from djoin.observe.mode import tracked_mode
from djoin.observe.remote import RemoteRun
from djoin.observe.state import CLIENT_LEFT, RunState, Status, outcome_of, script_name
from djoin.observe.store import MetricsStore
from djoin.observe.summary import Summary, TaskRow


class Run:
    """The counters and task metrics of all that was computed in one ``track`` block.

    Inside the block it shows the work so far, and after it the final totals. It holds one small
    row per join task.

    Examples
    --------
    >>> import djoin, pandas as pd
    >>> with djoin.track() as run:
    ...     _ = djoin.join(pd.DataFrame({"k": [1, 2]}), pd.DataFrame({"k": [2]})).compute()
    >>> run.counters["join"]["output_rows"], run.tasks.stage.tolist()
    (1, ['build', 'join'])
    >>> run.status, run.error
    ('finished', None)
    """

    def __init__(self) -> None:
        self._state = RunState(script_name())
        self._local_store = MetricsStore()
        self._remote: RemoteRun | None = None  # Set while the run is open on a cluster.
        self._cluster_store = MetricsStore()  # What the cluster collected, once the run has ended.

    @property
    def name(self) -> str:
        """The name that ``track`` was given, or else that of the script."""
        return self._state.name

    @property
    def status(self) -> str:
        """``running`` inside the block, and then ``finished``, ``failed`` or ``cancelled``."""
        return self._state.with_tasks(self._summary()).status

    @property
    def error(self) -> str | None:
        """What failed or cancelled the run, or None. An error has its type, join and stage."""
        return self._state.with_tasks(self._summary()).error

    @property
    def duration(self) -> float:
        """The seconds from the start of the block to its end, or until now."""
        return self._state.duration

    @property
    def counters(self) -> dict[str, dict[str, int]]:
        """The counts, as ``counters[group][name]``. Each join is a group."""
        summary = self._summary()
        if summary.overflowed:
            raise too_many_counters()
        return summary.counters()

    @property
    def tasks(self) -> pd.DataFrame:
        """A table with a row for each task of each join, in order of ``start``, which is UTC."""
        rows = [(join.name, *task) for join in self._summary().joins for task in join.tasks]
        types = {"join": str, **TaskRow.__annotations__}
        tasks = pd.DataFrame(rows, columns=list(types)).astype(types)
        tasks["start"] = pd.to_datetime(tasks["start"], unit="s", utc=True).dt.round("us")
        return tasks.sort_values("start", ignore_index=True)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline: plans, counters, rows and a timeline."""
        from djoin.observe.display.timeline import timeline_of  # Slow: it imports Bokeh.

        summary = self._summary()
        run, timeline = view_of(summary, self._state), timeline_of(summary.joins)
        page = render.html("report.html", run=run, timeline=timeline)
        Path(path).write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        summary = self._summary()
        return render.text(summary, self._state.with_tasks(summary))

    def _repr_html_(self) -> str:
        return render.html("notebook.html", run=view_of(self._summary(), self._state))

    def _summary(self) -> Summary:
        cluster_store = self._remote.snapshot() if self._remote else self._cluster_store
        with local.store_lock:
            return self._local_store.plus(cluster_store).summary()

    def _progress(self) -> tuple[int, int]:
        """Return how many tasks are done, and how many are planned."""
        remote = self._remote
        done, planned = remote.progress() if remote else (0, 0)
        return done + self._local_store.done, planned + self._local_store.planned

    def _finish(self, status: Status, error: str | None, *, wait: bool) -> None:
        """End the run as its block ended. On a cluster, close it and keep its store."""
        ended = self._state.ended(status, error)
        if self._remote is not None:
            with local.store_lock:  # The scheduler hasn't seen what failed on local threads.
                told = ended.with_tasks(self._local_store.summary())
            self._cluster_store, seconds = self._remote.finish(told.status, told.error, wait=wait)
            ended = replace(ended, seconds=seconds)
        self._state, self._remote = ended, None


@contextmanager
def tracked(name: str | None, reorder: bool) -> Iterator[Run]:
    """Collect a run from this thread's local computes, and from the current client if any."""
    run, client = Run(), current_client()
    run._state = RunState(name or run.name)
    run._remote = RemoteRun(client, run.name) if client else None
    try:
        mode = tracked_mode(reorder, on_cluster=client is not None)
        with mode, local.tracking_locally(run._local_store), shown_in_notebook(run._progress):
            yield run
        is_open = client is not None and (is_connected(client) or is_reconnecting(client))
        if current_client() is not client or (client and not is_open):
            warnings.warn(
                "The Dask client changed or closed inside a djoin.track() block, so its work "
                "isn't counted. Open the client first, and close it after the block.",
                stacklevel=3,
            )
        has_left = client is not None and not is_open
        run._remote = None if has_left else run._remote
        run._finish(*(CLIENT_LEFT if has_left else outcome_of(None)), wait=True)
    except BaseException as error:
        run._state = run._state.ended(*outcome_of(error))
        with suppress(Exception):  # Keep what is known, and let the block's own error through.
            run._finish(*outcome_of(error), wait=False)
        raise
    finally:
        run._remote = None
    if run._summary().overflowed:
        raise too_many_counters()
