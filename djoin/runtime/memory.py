"""The memory of the worker that runs a task: its budget, and room for a large output.

Dask limits how many tasks run at once, but not how much they allocate. So a task that is about to
make a large output first waits until the worker has room for it.
"""

import asyncio
import gc
import threading
import time
import weakref
from collections import deque
from collections.abc import Collection, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from djoin.compat import worker as workers
from djoin.graph import group_of
from djoin.plan.resources import Resources

T = TypeVar("T")

# Shares of the worker's limit. By default Dask spills from 0.7, pauses at 0.8 and kills at 0.95.
_LARGE, _RELEASE_ABOVE, _ROOM_BELOW = 0.06, 0.5, 0.85
_POLL_SECONDS, _WATCH_SECONDS = 0.02, 0.25
_CONSUMER_SECONDS = 1.5  # The scheduler sends a result's consumer only once it has heard of it.
_PATIENCE_SECONDS = 30  # The tasks that hold the memory may themselves be waiting for this one.
_MOST_TURNS_GIVEN = 3

# For each watched worker, the bytes that attempts at its tasks have reserved, by key and start.
_reserved: MutableMapping[Any, dict[tuple[Any, Any], int]] = weakref.WeakKeyDictionary()
_last_large: MutableMapping[Any, tuple[Any, int]] = weakref.WeakKeyDictionary()  # Stage and bytes.
_waiting: set[Any] = set()  # The keys of the tasks that wait for room. One at a time has the turn.
_turn = threading.Lock()
_gave_way: deque[Any] = deque(maxlen=1000)  # The keys of the last tasks to give up their thread.


def budget(planned: Resources) -> Resources:
    """Return the resources with the memory and the threads of the worker that runs this task.

    A plan may be older than the workers, as on an adaptive cluster. What all of a join's tasks must
    agree on, such as how rows are routed, goes by the planned resources instead.
    """
    worker = _watched_worker()
    if worker is None:
        return planned
    threads, limit = workers.size_of(worker)
    return replace(planned, threads=threads * planned.workers, worker_memory=limit)


def _watched_worker() -> Any:
    worker = workers.running_worker()
    if worker is not None and worker not in _reserved:
        _reserved.setdefault(worker, {})
        workers.run_on_event_loop(worker, _release_freed_memory, worker)
    return worker


async def _release_freed_memory(worker: Any) -> None:
    """Give the system back what Arrow has freed, whenever the worker is short of memory.

    Arrow's pool keeps it until it next allocates. A worker that has paused for it never would.
    """
    while workers.is_active(worker):
        if workers.used_memory(worker) > _RELEASE_ABOVE * workers.size_of(worker)[1]:
            pa.default_memory_pool().release_unused()
        # Dask would spill a large result for the scratch memory that its task has just freed.
        is_making = _reserved_by(worker, workers.running_keys(worker))
        await asyncio.sleep(_POLL_SECONDS if is_making else _WATCH_SECONDS)


def make_room(nbytes: int) -> None:
    """Wait until the worker can hold that much more, and reserve it until the task ends.

    The task waits while others run. Then it gives its thread up to one that may consume what fills
    the worker, and Dask runs it again later. Then it has Dask spill. Failing that, it goes ahead.
    """
    worker = _watched_worker()
    if worker is None or nbytes < _LARGE * workers.size_of(worker)[1]:
        return
    attempt = workers.running_key(), workers.attempt_start()
    if _reserved[worker].get(attempt, 0) >= nbytes:
        return
    if worker not in _last_large:
        workers.await_before_tasks(worker, _make_room_to_load)
    _last_large[worker] = group_of(attempt[0]), nbytes
    with _turn_of(attempt[0]):
        _wait_for_room(worker, attempt[0], nbytes)
        _reserved[worker][attempt] = nbytes


async def _make_room_to_load(worker: Any, key: Any) -> None:
    """Wait and spill until a task's spilled inputs fit. Dask would load them regardless."""
    nbytes, limit = workers.spilled_input_bytes(worker, key), workers.size_of(worker)[1]
    if nbytes < _LARGE * limit:
        return
    deadline = time.monotonic() + _PATIENCE_SECONDS
    _waiting.add(key)
    try:
        while time.monotonic() < deadline:
            pa.default_memory_pool().release_unused()
            others = workers.running_keys(worker) - {key}
            taken = workers.used_memory(worker) + _reserved_by(worker, others) + nbytes
            if taken <= _ROOM_BELOW * limit:
                break
            if not (others - _waiting or workers.spill_other(worker, key)):
                break
            await asyncio.sleep(_POLL_SECONDS)
        _reserved[worker][key, None] = nbytes
    finally:
        _waiting.discard(key)


def once_there_is_room(value: T) -> T:
    """Return a value once there is room for the large output that a task like this one last made.

    A task calls it before it reads anything, since such an output may still fill the worker.
    """
    worker, key = workers.running_worker(), workers.running_key()
    if worker is not None and (last := _last_large.get(worker)) and last[0] == group_of(key):
        with _turn_of(key):
            _wait_for_room(worker, key, last[1])
    return value


@contextmanager
def _turn_of(key: Any) -> Iterator[None]:
    _waiting.add(key)
    with _turn:
        try:
            yield
        finally:
            _waiting.discard(key)


def _wait_for_room(worker: Any, key: Any, nbytes: int) -> None:
    limit, start = workers.size_of(worker)[1], time.monotonic()
    last_busy, collected = start, False
    while (now := time.monotonic()) < start + _PATIENCE_SECONDS:
        others = workers.running_keys(worker) - {key}
        taken = workers.used_memory(worker) + _reserved_by(worker, others) + nbytes
        if taken <= _ROOM_BELOW * limit:
            # Otherwise this task's output would be spilled to load the next one's inputs.
            if taken + workers.bytes_to_load(worker) > _ROOM_BELOW * limit:
                _give_way(worker, key)
            return
        if others - _waiting:
            last_busy = now
        elif not collected:  # A task that gave way leaves its arrays in a reference cycle.
            gc.collect()
            collected = True
        elif workers.unspilled_bytes(worker) < _LARGE * limit:
            return
        else:
            _give_way(worker, key)
            if now > last_busy + _CONSUMER_SECONDS and not workers.spill_one(worker):
                return
        pa.default_memory_pool().release_unused()
        time.sleep(_POLL_SECONDS)


def _give_way(worker: Any, key: Any) -> None:
    """Have Dask run this task later, if one of another kind waits, and it seldom has before."""
    if _gave_way.count(key) < _MOST_TURNS_GIVEN and workers.has_other_work(worker):
        _gave_way.append(key)
        raise workers.Reschedule


def _reserved_by(worker: Any, keys: Collection[Any]) -> int:
    """Return what these running tasks have reserved, and forget what any others did."""
    reserved = _reserved[worker]
    for attempt in [attempt for attempt in list(reserved) if attempt[0] not in keys]:
        reserved.pop(attempt, None)
    return sum(list(reserved.values()))
