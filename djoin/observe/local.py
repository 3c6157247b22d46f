"""Collect task records on the local schedulers: synchronous, threaded and multiprocessing.

Each task of a tracked compute runs inside a wrapper that gives it a fresh record. When the task
succeeds, the record is added to the store of every ``track`` block that the calling thread is in.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from djoin.compat.local import LocalHooks
from djoin.observe.metrics import TaskRecord, local_record, new_record
from djoin.observe.store import MetricsStore

_open_stores: ContextVar[tuple[MetricsStore, ...]] = ContextVar("djoin_stores", default=())
# Guards every local store. A task may compute, and a progress bar reads, from another thread.
store_lock = threading.Lock()


@contextmanager
def tracking_locally(store: MetricsStore) -> Iterator[None]:
    """Add to ``store`` the records of the local computes that this thread starts in the block."""
    _HOOKS.register()  # They stay registered, and do nothing for a thread with no open block.
    token = _open_stores.set((*_open_stores.get(), store))
    try:
        yield
    finally:
        _open_stores.reset(token)


@dataclass
class _ResultWithRecord:
    """A result that comes back from another process, together with its task's record."""

    value: Any
    record: TaskRecord
    worker: str


class _RecordingTask:
    """A wrapper that runs a task with a fresh record.

    In the scheduler's process, the record is read from the wrapper afterwards. A pickled copy runs
    in another process, so it returns its record with the result, if there is anything in it.
    """

    def __init__(self, task: Callable[[Any], Any], is_copy: bool = False) -> None:
        self.task, self.is_copy = task, is_copy
        self.record: TaskRecord | None = None
        self.worker = ""

    def __reduce__(self) -> tuple[Any, ...]:
        is_copy = True
        return _RecordingTask, (self.task, is_copy)

    def __call__(self, dependencies: Any) -> Any:
        record = self.record = new_record(time.time())
        self.worker = threading.current_thread().name.replace("ThreadPoolExecutor", "thread")
        token = local_record.set(record)
        try:
            value = self.task(dependencies)
        finally:
            local_record.reset(token)
        if self.is_copy and (record["counts"] or record["stages"]):
            return _ResultWithRecord(value, record, f"process-{os.getpid()}")
        return value


class _TrackedCompute:
    """One compute inside one or more ``track`` blocks. It is a ``compat.local.TaskWrapper``."""

    def __init__(self, stores: Iterable[MetricsStore], keys: list[Any]) -> None:
        with store_lock:
            self._computes = [(store, store.new_compute()) for store in stores]
            for store, compute in self._computes:
                store.expect(compute, keys)

    def wrap(self, task: Callable[[Any], Any]) -> _RecordingTask:
        return _RecordingTask(task)

    def unwrap(self, key: Any, wrapped: _RecordingTask, result: Any) -> Any:
        worker, record = wrapped.worker, wrapped.record
        if isinstance(result, _ResultWithRecord):
            worker, record, result = result.worker, result.record, result.value
        with store_lock:
            for store, compute in self._computes:
                store.add(compute, key, worker, record)
        return result


def _track_compute(keys: Iterable[Any]) -> _TrackedCompute | None:
    stores = _open_stores.get()
    return _TrackedCompute(stores, list(keys)) if stores else None


_HOOKS = LocalHooks(_track_compute)
