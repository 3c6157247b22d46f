"""The ``Run`` that ``djoin.track`` yields, and the block that fills it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from djoin.compat.client import current_client, is_connected, is_reconnecting
from djoin.observe import local, render
from djoin.observe.metrics import too_many_counters
from djoin.observe.mode import tracked_mode
from djoin.observe.progress import shown_in_notebook
from djoin.observe.remote import RemoteRun
from djoin.observe.store import MetricsStore, Summary, TaskRow
from djoin.observe.views import timeline_of, view_of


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
    """

    def __init__(self) -> None:
        self._local_store = MetricsStore()
        self._remote: RemoteRun | None = None  # Set while the run is open on a cluster.
        self._cluster_store = MetricsStore()  # What the cluster collected, once the run has ended.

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
        summary = self._summary()
        page = render.html("report.html", run=view_of(summary), timeline=timeline_of(summary.joins))
        Path(path).write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        summary = self._summary()
        return render.text(summary.counters(), {j.name: j.plan.strategy for j in summary.joins})

    def _repr_html_(self) -> str:
        return render.html("notebook.html", run=view_of(self._summary()))

    def _summary(self) -> Summary:
        cluster_store = self._remote.snapshot() if self._remote else self._cluster_store
        with local.store_lock:
            return self._local_store.plus(cluster_store).summary()

    def _progress(self) -> tuple[int, int]:
        """Return how many tasks are done, and how many are planned."""
        remote = self._remote
        done, planned = remote.progress() if remote else (0, 0)
        return done + self._local_store.done, planned + self._local_store.planned

    def _finish(self, *, wait: bool) -> None:
        """Close the run on the cluster, if it is still open there, and keep its store."""
        if self._remote is not None:
            self._cluster_store, self._remote = self._remote.finish(wait=wait), None


@contextmanager
def tracked(reorder: bool) -> Iterator[Run]:
    """Collect a run from this thread's local computes, and from the current client if any."""
    run, client = Run(), current_client()
    run._remote = RemoteRun(client) if client else None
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
        if is_open:
            run._finish(wait=True)
    finally:
        with suppress(Exception):  # Keep what is known, and let the block's own error through.
            run._finish(wait=False)
        run._remote = None
    if run._summary().overflowed:
        raise too_many_counters()
