"""Collect task records on the local schedulers: synchronous, threaded and multiprocessing.

Each task of a tracked compute runs inside a wrapper that gives it a fresh record. When the task
succeeds, the record is added to the store of every ``track`` block that the calling thread is in.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from djoin.compat.bag import is_annotated
from djoin.compat.local import LocalHooks
from djoin.observe.metrics import FAILED, UNCOUNTED, TaskRecord, local_record, new_record
from djoin.observe.state import outcome_of
from djoin.observe.store import Attempt, MetricsStore

_open_stores: ContextVar[tuple[MetricsStore, ...]] = ContextVar("djoin_stores", default=())
# Guards every local store. A task may compute, and a progress bar reads, from another thread.
store_lock = threading.Lock()
# An error carries its task's key and its place under this name, also from another process.
_ORIGIN = "_djoin_origin"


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
    attempt: Attempt


class _RecordingTask:
    """A wrapper that runs a task with a fresh record.

    In the scheduler's process, the record is read from the wrapper afterwards. A pickled copy runs
    in another process, so it returns its record with the result.
    """

    def __init__(self, key: Any, task: Callable[[Any], Any], is_copy: bool = False) -> None:
        self._key, self._task, self._is_copy = key, task, is_copy
        self.record: TaskRecord | None = None
        self.attempt = Attempt("", 0.0, 0.0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecordingTask, (self._key, self._task, True)

    def __call__(self, dependencies: Any) -> Any:
        record = self.record = new_record(start := time.time())
        token = local_record.set(record)
        try:
            value = self._task(dependencies)
        except Exception as error:
            vars(error)[_ORIGIN] = self._key, record.get(FAILED)
            raise
        finally:
            local_record.reset(token)
        thread = threading.current_thread().name.replace("ThreadPoolExecutor", "thread")
        worker = f"process-{os.getpid()}" if self._is_copy else thread
        self.attempt = Attempt(worker, start, time.time() - start)
        return _ResultWithRecord(value, record, self.attempt) if self._is_copy else value


class _TrackedCompute:
    """One compute inside one or more ``track`` blocks. It is a ``compat.local.TaskWrapper``."""

    def __init__(
        self, stores: Iterable[MetricsStore], keys: Sequence[Any], inputs: Mapping[Any, Any]
    ) -> None:
        with store_lock:
            self._computes = [(store, store.new_compute(keys)) for store in stores]
            for store, compute in self._computes:
                store.expect(compute, keys, inputs.__getitem__)

    def wrap(self, key: Any, task: Callable[[Any], Any]) -> _RecordingTask:
        return _RecordingTask(key, task)

    def unwrap(self, key: Any, wrapped: _RecordingTask, result: Any) -> Any:
        ran = result if isinstance(result, _ResultWithRecord) else wrapped
        with store_lock:
            for store, compute in self._computes:
                store.add(compute, key, ran.attempt, ran.record)
        return ran.value if isinstance(ran, _ResultWithRecord) else result

    def stop(self, error: BaseException) -> None:
        (status, cause), (key, place) = outcome_of(error), vars(error).pop(_ORIGIN, (None, None))
        with store_lock:
            for store, compute in self._computes:
                if status == "failed":
                    store.add_failure(compute, key, type(error).__name__, place)
                else:
                    store.cancellation = cause


def _track_compute(keys: Sequence[Any], inputs: Mapping[Any, Any]) -> _TrackedCompute | None:
    stores = _open_stores.get()
    return _TrackedCompute(stores, keys, inputs) if stores and not is_annotated(UNCOUNTED) else None


_HOOKS = LocalHooks(_track_compute)
