"""Track computes on the synchronous, threaded and multiprocessing schedulers."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dask.callbacks import Callback

from djoin.observe.metrics import Record, local_record, new_record
from djoin.observe.store import MetricsStore

_open: ContextVar[tuple[MetricsStore, ...]] = ContextVar("djoin_ledgers", default=())
lock = threading.Lock()  # A task may compute, and a progress bar reads, from another thread.


@contextmanager
def tracking_locally(ledger: MetricsStore) -> Iterator[None]:
    _HOOKS.register()  # For good: it does nothing for a thread with no open block.
    token = _open.set((*_open.get(), ledger))
    try:
        yield
    finally:
        _open.reset(token)


@dataclass
class _Returned:
    """A result from another process, with its record."""

    value: Any
    record: Record
    worker: str


class _Recorded:
    """Stands in for a task while it runs, and gives it a record."""

    def __init__(self, task: Any, remote: bool = False) -> None:
        self.task, self.remote = task, remote
        self.record: Record | None = None
        self.worker = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Recorded, (self.task, True)

    def __call__(self, values: Any) -> Any:
        record = self.record = new_record(time.time())
        self.worker = threading.current_thread().name.replace("ThreadPoolExecutor", "thread")
        token = local_record.set(record)
        try:
            value = self.task(values)
        finally:
            local_record.reset(token)
        if self.remote and (record["counts"] or record["stages"]):
            return _Returned(value, record, f"process-{os.getpid()}")
        return value


class _Hooks(Callback):  # type: ignore[misc]
    def _start_state(self, graph: Any, state: dict[str, Any]) -> None:
        # Dask hides all callbacks while one compute runs, also from other threads' computes.
        self.register()
        with lock:
            state["djoin"] = [(ledger, ledger.new_compute()) for ledger in _open.get()]
            for ledger, compute in state["djoin"]:
                ledger.expect(compute, [*state["ready"], *state["waiting"]])

    def _pretask(self, key: Any, graph: Any, state: dict[str, Any]) -> None:
        if state.get("djoin"):
            graph[key] = _Recorded(graph[key])

    def _posttask(self, key: Any, result: Any, graph: Any, state: dict[str, Any], _: Any) -> None:
        if not state.get("djoin"):
            return
        ran = graph[key]
        graph[key] = ran.task
        if isinstance(result, _Returned):
            ran, state["cache"][key] = result, result.value
        with lock:
            for ledger, compute in state["djoin"]:
                ledger.add(compute, key, ran.worker, ran.record)


_HOOKS = _Hooks()
