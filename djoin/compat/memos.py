"""A way for a task to remember numbers from its first run, even if that run's worker is lost.

A task writes its *memos* in its metadata, which reaches the scheduler with its result. Once another
task has been given that result, a plugin copies them to the task's annotations, which the scheduler
sends along with any later run. They go when the scheduler forgets the task.
"""

import weakref
from typing import Any

from djoin.compat.reruns import ask_scheduler
from djoin.compat.scheduler import TaskPlugin, find_plugin
from djoin.compat.worker import running_key, running_worker

_MEMOS = "djoin-memos"  # Their name in a task's metadata and annotations, and the plugin's.
_served_workers: "weakref.WeakSet[Any]" = weakref.WeakSet()


def note(number: int) -> bool:
    """Note a number. Return False if an earlier run of this task was used, and didn't note it."""
    worker = running_worker()
    if worker is None or (task := worker.state.tasks.get(running_key())) is None:
        return True
    if worker not in _served_workers:
        ask_scheduler(_install)
        _served_workers.add(worker)
    task.metadata[_MEMOS] = list({*task.metadata.get(_MEMOS, ()), number})
    return number in (task.annotations or {}).get(_MEMOS, [number])


def _install(dask_scheduler: Any) -> None:
    if find_plugin(dask_scheduler, _MEMOS) is None:
        dask_scheduler.add_plugin(MemoKeeper(dask_scheduler))


class MemoKeeper(TaskPlugin):
    """The scheduler plugin that keeps the memos of each task whose result has been used."""

    name = _MEMOS

    def transition(self, key: Any, start: str, finish: str, *args: Any, **details: Any) -> None:
        if finish == "processing":
            for used in self._scheduler.tasks[key].dependencies:
                if used.metadata and (memos := used.metadata.pop(_MEMOS, None)):
                    used.annotations = {**(used.annotations or {}), _MEMOS: memos}
