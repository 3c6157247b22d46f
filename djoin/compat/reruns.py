"""What the scheduler keeps for a task's rerun: its small result, or numbers that it noted.

Dask computes a lost result again, and before it all that it came from. A task may instead *offer*
its result to a ``ResultKeeper``. When Dask is about to rerun such a task, the keeper swaps in one
that has no inputs and returns the result. It swaps back once that has run, so the graph is as it
was submitted at all other times.

A worker remembers the inputs of a task that it ran, and would wait for them for ever. So a plugin
on each worker first forgets those of a swapped task.

A task writes its *memos* in its metadata, which reaches the scheduler with its result. Once another
task has been given that result, a ``MemoKeeper`` copies them to the task's annotations, which the
scheduler sends along with any later run. They go when the scheduler forgets the task.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from djoin.compat import private_imports, require_attributes
from djoin.compat.scheduler import TaskPlugin, find_plugin
from djoin.compat.tasks import Task
from djoin.compat.worker import running_key, running_worker

with private_imports():
    from distributed import Scheduler, WorkerPlugin, get_worker
    from distributed.core import clean_exception
    from distributed.protocol.pickle import dumps
    from distributed.scheduler import TaskState
    from distributed.utils import sync
    from distributed.worker_state_machine import WorkerState

require_attributes(TaskState, "run_spec", "dependencies", "dependents", "waiters")
require_attributes(Scheduler, "run_function", "register_worker_plugin")
require_attributes(WorkerState, "_transitions")

_OFFER = "djoin-result"  # Its name in a task's metadata.
_MEMOS = "djoin-memos"  # Their name in a task's metadata and annotations, and the plugin's.
_served_workers: "weakref.WeakSet[Any]" = weakref.WeakSet()


def ask_scheduler(func: Callable[..., Any], *args: Any) -> Any:
    """From a worker's task, do what ``Client.run_on_scheduler`` does, without opening a client."""
    worker = get_worker()
    call = worker.scheduler.run_function
    response = sync(worker.loop, call, function=dumps(func), args=dumps(args))
    if response["status"] == "error":
        raise clean_exception(**response)[1]
    return response["result"]


def offer_result(key: Any, group: str, result: Any) -> None:
    """Offer the running task's result, as plain data, to be kept with the others of a group.

    This does nothing on a local scheduler, or if an optimiser has fused the task into another.
    """
    if running_key() == key and (task := get_worker().state.tasks.get(key)):
        task.metadata[_OFFER] = group, result


@dataclass(eq=False)
class _Kept:
    """The call of a swapped task, which returns the result that was kept."""

    result: Any

    def __call__(self) -> Any:
        return self.result


class RerunPlugin(WorkerPlugin):  # type: ignore[misc]
    """The worker's half of a ``ResultKeeper``, which sees each task before the worker does."""

    def setup(self, worker: Any) -> None:
        handlers = worker.stream_handlers
        handlers["compute-task"] = partial(_accept_task, worker, handlers["compute-task"])


def _accept_task(worker: Any, handler: Callable[..., None], /, **message: Any) -> None:
    """Pass the scheduler's task on to the worker. If it is swapped, first unlink its old inputs."""
    task = worker.state.tasks.get(message["key"])
    call = getattr(message["run_spec"], "data", message["run_spec"])  # Wrapped, within a process.
    if task is not None and isinstance(getattr(call, "func", None), _Kept):
        inputs, task.dependencies = task.dependencies, set()
        for old in inputs:
            old.dependents.discard(task)
            old.waiters.discard(task)
        unused = {x: "forgotten" for x in inputs if x.state == "released" and not x.dependents}
        worker.state._transitions(unused, stimulus_id=message["stimulus_id"])
    handler(**message)


class ResultKeeper(TaskPlugin):
    """A scheduler plugin that keeps the results that are offered for the groups that it is told."""

    def __init__(self, scheduler: Any) -> None:
        super().__init__(scheduler)
        self._groups: dict[str, set[Any]] = {}
        self._results: dict[Any, Any] = {}
        self._originals: dict[Any, tuple[Any, set[Any]]] = {}  # A swapped task's call and inputs.

    async def prepare_workers(self) -> None:
        """Install the worker's half on every worker, and on those that join later."""
        with suppress(OSError):  # A worker that has just been lost needs none.
            await self._scheduler.register_worker_plugin(
                None, dumps(RerunPlugin()), "djoin-reruns", idempotent=True
            )

    def start_keeping(self, group: str) -> None:
        self._groups[group] = set()

    def stop_keeping(self, group: str) -> None:
        for key in self._groups.pop(group):
            self._results.pop(key, None)
            if key in self._originals and not self.is_unfinished(key):
                self._swap_back(self._scheduler.tasks[key])

    def has_live_dependent(self, key: Any) -> bool:
        """Return whether a task that takes this one's result is in memory or unfinished."""
        dependents = self._scheduler.tasks[key].dependents
        return any(task.state not in ("released", "erred") for task in dependents)

    def unfinished_after(self, key: Any) -> Any:
        """Return the key of an unfinished task that could come to need this one, or None.

        That is the task itself, or any that follows from it but not through a later kept result.
        """
        first = self._scheduler.tasks.get(key)
        stack = [first] if first else []
        seen: set[Any] = set()
        while stack:
            task = stack.pop()
            if task.key in self._results and task not in first.dependents:
                continue
            if self.is_unfinished(task.key):
                return task.key
            stack.extend(task.dependents - seen)
            seen.update(task.dependents)
        return None

    def transition(self, key: Any, start: str, finish: str, *args: Any, **details: Any) -> None:
        task = self._scheduler.tasks[key]
        if finish == "waiting" and self._results:  # Dask goes on to the inputs that it released.
            for needed in task.dependencies:
                if needed.state == "released":
                    self._swap(needed)
        elif finish == "released" and task.waiters and key in self._results:
            self._swap(task)
        elif finish in ("released", "memory", "erred"):
            self._swap_back(task)
        if finish == "memory" and (offer := (details.get("metadata") or {}).get(_OFFER)):
            group, result = offer
            self.erase(key, _OFFER)
            if group in self._groups:
                self._groups[group].add(key)
                self._results[key] = result
        elif finish == "forgotten":
            self._results.pop(key, None)
            self._originals.pop(key, None)
        super().transition(key, start, finish, *args, **details)

    def _swap(self, task: Any) -> None:
        # The inputs still list it among their dependents, so that Dask doesn't forget them.
        if task.key in self._results and task.key not in self._originals:
            self._originals[task.key] = task.run_spec, task.dependencies
            task.run_spec, task.dependencies = Task(task.key, _Kept(self._results[task.key])), set()

    def _swap_back(self, task: Any) -> None:
        if task.key in self._originals:
            task.run_spec, task.dependencies = self._originals.pop(task.key)


def note_memo(number: int) -> bool:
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
