"""The insides of a Dask worker, and the pickler that distributed sends objects with."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from djoin.compat import private_imports, require_attributes
from djoin.compat.system import MEMORY_LIMIT

with private_imports():
    from dask.utils import key_split
    from distributed import Reschedule, Worker
    from distributed.protocol.pickle import dumps
    from distributed.utils import thread_state
    from distributed.worker_state_machine import TaskState, WorkerState

__all__ = ["Reschedule", "dumps"]

T = TypeVar("T")

require_attributes(Worker, "_instances", "execute")
require_attributes(WorkerState, "tasks", "ready", "executing", "executed_count")
require_attributes(TaskState, "annotations", "dependencies", "metadata", "nbytes", "prefix")

# Returns when a worker began the task that this thread runs, or None outside a worker's task.
# Each attempt at a task has its own float object. This is a partial, which is quicker than a
# function, because ``djoin.increment`` may call it for every row.
attempt_start: Callable[[], float | None] = partial(getattr, thread_state, "start_time", None)


def annotation_and_metadata(name: str) -> tuple[Any, dict[str, Any]]:
    """Return an annotation of the task that this thread runs, or None, and that task's metadata.

    What the task writes there reaches the scheduler when the task finishes, and must be plain
    data. Call this only where ``attempt_start`` returns a time.
    """
    require_attributes(thread_state, "execution_state", "key")
    task = thread_state.execution_state["worker"].state.tasks.get(thread_state.key)
    return (None, {}) if task is None else ((task.annotations or {}).get(name), task.metadata)


def hosts_worker() -> bool:
    """Return whether this process has a Dask worker."""
    return bool(Worker._instances)


def active_worker() -> Any:
    """Return an active worker of this process, or None.

    Unlike ``distributed.get_worker``, it also works outside a task, as on the worker's event loop.
    """
    return next(filter(is_active, list(Worker._instances)), None)


def running_worker() -> Any:
    """Return the worker whose task this thread runs, or None on a local scheduler."""
    return getattr(thread_state, "execution_state", {}).get("worker")


def size_of(worker: Any) -> tuple[int, int]:
    """Return a worker's threads, and its memory limit or else the machine's, in bytes."""
    require_attributes(worker.memory_manager, "memory_limit")
    return worker.state.nthreads, worker.memory_manager.memory_limit or MEMORY_LIMIT


def used_memory(worker: Any) -> int:
    """Return the memory of the worker's process, as Dask measures it to pause or kill it."""
    require_attributes(worker.monitor, "get_process_memory")
    return int(worker.monitor.get_process_memory())


def running_keys(worker: Any) -> set[Any]:
    return {task.key for task in list(worker.state.executing)}


def unspilled_bytes(worker: Any) -> int:
    """Return the size of the results that the worker has in memory, and could spill."""
    return int(getattr(getattr(worker.data, "fast", None), "total_weight", 0))


def running_key() -> Any:
    """Return the key of the task that this thread runs on a worker, or else None."""
    return getattr(thread_state, "key", None)


def send_event(worker: Any, key: Any, topic: str, message: Any) -> None:
    """Send the scheduler plain data about a running task. It arrives before the task's outcome."""
    worker.log_event(topic, (key, message))


def has_other_work(worker: Any) -> bool:
    """From a task, return whether one of another kind is waiting for a thread."""

    async def waiting() -> bool:
        own = key_split(key)
        return any(task.prefix != own for task in worker.state.ready)

    key = running_key()
    return _on_event_loop(worker, waiting())


def bytes_to_load(worker: Any) -> int:
    """From a task, return the most that a task which waits for a thread must read from a spill."""

    async def most() -> int:
        return max((spilled_input_bytes(worker, x.key) for x in worker.state.ready), default=0)

    return _on_event_loop(worker, most())


def spilled_input_bytes(worker: Any, key: Any) -> int:
    """On the event loop, return the size of those of a task's inputs that Dask has spilled."""
    spilled = getattr(worker.data, "slow", ())
    return sum(x.nbytes for x in worker.state.tasks[key].dependencies if x.key in spilled)


def spill_other(worker: Any, key: Any) -> bool:
    """On the event loop, have Dask spill a result that a task doesn't read. Say whether it did."""
    held = worker.data.fast
    own = [x.key for x in worker.state.tasks[key].dependencies if x.key in held]
    for input_key in own:
        held.get(input_key)  # Dask spills the least recently used result first.
    return len(held) > len(own) and bool(worker.data.evict() >= 0)


def await_before_tasks(worker: Any, wait: Callable[[Any, Any], Awaitable[None]]) -> None:
    """Have a worker await ``wait(worker, key)`` before it loads each later task's inputs."""

    async def execute(key: Any, **options: Any) -> Any:
        await wait(worker, key)
        return await type(worker).execute(worker, key, **options)

    worker.execute = execute


def _on_event_loop(worker: Any, call: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(call, worker.loop.asyncio_loop).result(timeout=600)


def spill_one(worker: Any) -> bool:
    """From a task, have Dask spill its least recently used result. Return whether it had any."""

    async def evict() -> bool:
        return bool(unspilled_bytes(worker) and worker.data.evict() > 0)

    return _on_event_loop(worker, evict())


def is_active(worker: Any) -> bool:
    """Return whether a worker has started and isn't closing. A paused one is active."""
    require_attributes(worker, "status")
    return worker.status.name in ("running", "paused")


def task_counts(worker: Any) -> tuple[int, int]:
    """Return how many tasks a worker has run, and how many it still knows of."""
    return worker.state.executed_count, len(worker.state.tasks)


def run_on_event_loop(worker: Any, func: Callable[..., Awaitable[None]], *args: Any) -> None:
    """Start an async function on a worker's event loop, from any thread, and don't wait for it."""
    require_attributes(worker, "loop")
    worker.loop.add_callback(func, *args)
