"""The insides of a Dask worker, and the pickler that distributed sends objects with."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from djoin.compat import private_imports, require_attributes

with private_imports():
    from distributed import Worker
    from distributed.protocol.pickle import dumps
    from distributed.utils import thread_state
    from distributed.worker_state_machine import TaskState, WorkerState

__all__ = [
    "active_worker",
    "attempt_start",
    "dumps",
    "hosts_worker",
    "is_active",
    "is_idle",
    "metadata_if_annotated",
    "run_on_event_loop",
    "task_counts",
]

require_attributes(Worker, "_instances")
require_attributes(WorkerState, "tasks", "executing", "executed_count")
require_attributes(TaskState, "annotations", "metadata")

# Returns when a worker began the task that this thread runs, or None outside a worker's task.
# Each attempt at a task has its own float object. This is a partial, which is quicker than a
# function, because ``djoin.increment`` may call it for every row.
attempt_start: Callable[[], float | None] = partial(getattr, thread_state, "start_time", None)


def metadata_if_annotated(annotation: str) -> dict[str, Any] | None:
    """Return the metadata of the task that this thread runs, if it has the annotation.

    What the task writes there reaches the scheduler when the task finishes, and must be plain
    data. Call this only where ``attempt_start`` returns a time.
    """
    require_attributes(thread_state, "execution_state", "key")
    task = thread_state.execution_state["worker"].state.tasks.get(thread_state.key)
    if task is None or annotation not in (task.annotations or ()):
        return None
    metadata: dict[str, Any] = task.metadata
    return metadata


def hosts_worker() -> bool:
    """Return whether this process has a Dask worker."""
    return bool(Worker._instances)


def active_worker() -> Any:
    """Return an active worker of this process, or None.

    Unlike ``distributed.get_worker``, it also works outside a task, as on the worker's event loop.
    """
    return next(filter(is_active, list(Worker._instances)), None)


def is_active(worker: Any) -> bool:
    """Return whether a worker has started and isn't closing. A paused one is active."""
    require_attributes(worker, "status")
    return worker.status.name in ("running", "paused")


def is_idle(worker: Any) -> bool:
    return not worker.state.executing


def task_counts(worker: Any) -> tuple[int, int]:
    """Return how many tasks a worker has run, and how many it still knows of."""
    return worker.state.executed_count, len(worker.state.tasks)


def run_on_event_loop(worker: Any, func: Callable[..., Awaitable[None]], *args: Any) -> None:
    """Start an async function on a worker's event loop, from any thread, and don't wait for it."""
    require_attributes(worker, "loop")
    worker.loop.add_callback(func, *args)
