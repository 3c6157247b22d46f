"""Collect task records on the local schedulers: synchronous, threaded and multiprocessing.

Each task of a tracked compute runs inside a wrapper that gives it a fresh record. When the task
succeeds, the record is added to the store of every ``track`` block that the calling thread is in.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from djoin.compat.local import LocalHooks
from djoin.observe.metrics import Place, TaskRecord, local_record, new_record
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
    seconds: float


class _RecordingTask:
    """A wrapper that runs a task with a fresh record.

    In the scheduler's process, the record is read from the wrapper afterwards. A pickled copy runs
    in another process, so it returns its record with the result, if there is anything in it.
    A copy has no ``on_error``, so of its error the run learns only what the block raises.
    """

    def __init__(
        self, task: Callable[[Any], Any], on_error: Callable[[str, Place | None], None] | None
    ) -> None:
        self.task, self.on_error = task, on_error
        self.record: TaskRecord | None = None
        self.worker, self.seconds = "", 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecordingTask, (self.task, None)

    def __call__(self, dependencies: Any) -> Any:
        record = self.record = new_record(start := time.time())
        self.worker = threading.current_thread().name.replace("ThreadPoolExecutor", "thread")
        token = local_record.set(record)
        try:
            value = self.task(dependencies)
        except Exception as error:
            if self.on_error:
                self.on_error(type(error).__name__, record.get("failed"))
            raise
        finally:
            local_record.reset(token)
        self.seconds = time.time() - start
        if self.on_error is None and (record["counts"] or record["stages"] or record["steps"]):
            return _ResultWithRecord(value, record, f"process-{os.getpid()}", self.seconds)
        return value


class _TrackedCompute:
    """One compute inside one or more ``track`` blocks. It is a ``compat.local.TaskWrapper``."""

    def __init__(
        self, stores: Iterable[MetricsStore], keys: list[Any], constants: Mapping[Any, Any]
    ) -> None:
        with store_lock:
            self._computes = [(store, store.new_compute()) for store in stores]
            for store, compute in self._computes:
                store.expect(compute, keys)
                store.add_outlines(compute, constants, constants.get)

    def wrap(self, key: Any, task: Callable[[Any], Any]) -> _RecordingTask:
        return _RecordingTask(task, partial(self._fail, key))

    def _fail(self, key: Any, error: str, place: Place | None) -> None:
        with store_lock:
            for store, _ in self._computes:
                store.add_failure(key, error, place)

    def unwrap(self, key: Any, wrapped: _RecordingTask, result: Any) -> Any:
        ran = result if isinstance(result, _ResultWithRecord) else wrapped
        with store_lock:
            for store, compute in self._computes:
                store.add(compute, key, ran.worker, ran.seconds, ran.record)
        return ran.value if isinstance(ran, _ResultWithRecord) else result


def _track_compute(keys: Iterable[Any], constants: Mapping[Any, Any]) -> _TrackedCompute | None:
    stores = _open_stores.get()
    return _TrackedCompute(stores, list(keys), constants) if stores else None


_HOOKS = LocalHooks(_track_compute)
