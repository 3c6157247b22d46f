"""The ``Run`` that ``djoin.track`` yields, and the block that fills it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from djoin.compat.bag import annotate_samples
from djoin.compat.client import current_client
from djoin.observe import local
from djoin.observe.cluster.following import Ending, FollowedClients
from djoin.observe.display import render
from djoin.observe.display.progress import shown_in_notebook
from djoin.observe.display.views import LISTED_TASKS, view_of
from djoin.observe.metrics import UNCOUNTED, too_many_counters
from djoin.observe.mode import current_mode, tracked_mode
from djoin.observe.state import RunState, outcome_of, script_name
from djoin.observe.store import MAX_TIMED_TASKS, MetricsStore, summarised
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

    def __init__(self, name: str | None = None) -> None:
        self._state = RunState(name or script_name())
        self._local_store = MetricsStore()
        self._clients = FollowedClients(self.name, self._with_local_tasks)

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

        summary = self._summary(timed_tasks=MAX_TIMED_TASKS)
        run, timeline = view_of(summary, self._state), timeline_of(summary)
        page = render.html("report.html", run=run, timeline=timeline)
        Path(path).write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        summary = self._summary()
        return render.text(summary, self._state.with_tasks(summary))

    def _repr_html_(self) -> str:
        return render.html("notebook.html", run=view_of(self._summary(), self._state))

    def _summary(self, timed_tasks: int = LISTED_TASKS) -> Summary:
        on_clusters = self._clients.stores()
        with local.store_lock:
            return summarised([self._local_store, *on_clusters], timed_tasks)

    def _progress(self) -> tuple[int, int]:
        """Return how many tasks are done, and how many are planned."""
        found = [(self._local_store.done, self._local_store.planned), *self._clients.progress()]
        return sum(done for done, _ in found), sum(planned for _, planned in found)

    def _with_local_tasks(self, outcome: Ending) -> Ending:
        """Return a block's outcome with what failed locally, which no scheduler has seen."""
        with local.store_lock:
            state = self._state.ended(*outcome).with_tasks(summarised([self._local_store], 0))
        return state.status, state.error

    def _finish(self, error: BaseException | None) -> None:
        """End the run as its block ended. If that was well, wait for its work on clusters."""
        try:
            seconds = self._clients.finish(outcome_of(error), wait=error is None)
        except BaseException as later:
            self._state = self._state.ended(*outcome_of(error or later))
            raise
        ended = self._state.ended(*outcome_of(error))
        self._state = replace(ended, seconds=seconds or ended.seconds)


@contextmanager
def tracked(name: str | None, reorder: bool) -> Iterator[Run]:
    """Collect a run from this thread's local computes, and from the clients that it covers."""
    run, client = Run(name), current_client()
    annotate_samples(UNCOUNTED, _is_tracked)
    try:
        with (
            run._clients.following(client),
            tracked_mode(reorder, on_cluster=client is not None),
            local.tracking_locally(run._local_store),
            shown_in_notebook(run._progress),
        ):
            yield run
    except BaseException as error:
        with suppress(Exception):  # Keep what is known, and let the block's own error through.
            run._finish(error)
        raise
    run._finish(None)
    if (last := current_client()) is not None and not run._clients.has_covered(last):
        warnings.warn(
            "Another Dask client became the current one inside a djoin.track() block, and its work "
            "isn't counted. Make it current before the block.",
            stacklevel=3,
        )
    if run._summary().overflowed:
        raise too_many_counters()


def _is_tracked() -> bool:
    return current_mode().tracked
