"""What ``track`` gives."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from djoin.observe import local, render
from djoin.observe.metrics import too_many_counters
from djoin.observe.progress import shown_in_notebook
from djoin.observe.remote import RemoteRun
from djoin.observe.store import MetricsStore, Summary, TaskRow
from djoin.observe.views import timeline_of, view_of
from djoin.runtime.resources import current_client


class Run:
    """The counters and tasks of one ``track`` block: so far while it is open, then for good.

    It holds one small row per join task.

    Examples
    --------
    >>> import djoin, pandas as pd
    >>> with djoin.track() as run:
    ...     _ = djoin.join(pd.DataFrame({"k": [1, 2]}), pd.DataFrame({"k": [2]})).compute()
    >>> run.counters["join"]["output_rows"], run.tasks.stage.tolist()
    (1, ['build', 'join'])
    """

    def __init__(self) -> None:
        self._ledger = MetricsStore()
        self._remote: RemoteRun | None = None
        self._from_cluster = MetricsStore()

    @property
    def counters(self) -> dict[str, dict[str, int]]:
        """Group to name to count. Each join is a group."""
        summary = self._summary()
        if summary.overflowed:
            raise too_many_counters()
        return summary.counters()

    @property
    def tasks(self) -> pd.DataFrame:
        """A row per task of each join, by start time, which is in UTC."""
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
        from_cluster = self._remote.ledger() if self._remote else self._from_cluster
        with local.lock:
            return self._ledger.plus(from_cluster).summary()

    def _progress(self) -> tuple[int, int]:
        remote = self._remote
        done, planned = remote.progress() if remote else (0, 0)
        return done + self._ledger.done, planned + self._ledger.planned

    def _finish(self, wait: bool) -> None:
        if self._remote is not None:
            self._from_cluster, self._remote = self._remote.finish(wait), None


@contextmanager
def tracked() -> Iterator[Run]:
    run, client = Run(), current_client()
    run._remote = RemoteRun(client) if client else None
    try:
        with local.tracking_locally(run._ledger), shown_in_notebook(run._progress):
            yield run
        if current_client() is not client or (client and client.status != "running"):
            warnings.warn(
                "The Dask client changed or closed inside a djoin.track() block, so its work "
                "isn't counted. Open the client first, and close it after the block.",
                stacklevel=3,
            )
        if client and client.status == "running":
            run._finish(wait=True)
    finally:
        with suppress(Exception):  # Keep what is known, and let the block's own error through.
            run._finish(wait=False)
        run._remote = None
    if run._summary().overflowed:
        raise too_many_counters()
