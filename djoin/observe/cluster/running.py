"""A worker's reports on the partitions that it has been joining for a while.

A task's record reaches the scheduler only when the task ends. But the partition that an operator
needs to see is the one that doesn't end. A quick task sends no report.
"""

import asyncio
import time
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from djoin.compat import worker as workers

RUNNING = "running"  # The first item of a report. The join's id, the partition and its rows follow.
_PATIENCE_SECONDS, _POLL_SECONDS = 1, 0.5


@dataclass(eq=False)
class _UnderWay:
    key: Any
    topic: str
    join_id: str
    number: int
    rows: Callable[[], int]
    start: float = field(default_factory=time.monotonic)
    reported: int | None = None


_under_way: MutableMapping[Any, set[_UnderWay]] = weakref.WeakKeyDictionary()  # By the worker.


@contextmanager
def reported(topic: str, join_id: str, partition: int, rows: Callable[[], int]) -> Iterator[None]:
    """From a worker's task, have the partition's rows reported if the block takes long."""
    worker = workers.running_worker()
    if (own := _under_way.get(worker)) is None:
        own = _under_way.setdefault(worker, set())
        workers.run_on_event_loop(worker, _report, worker, own)
    own.add(entry := _UnderWay(workers.running_key(), topic, join_id, partition, rows))
    try:
        yield
    finally:
        own.discard(entry)


async def _report(worker: Any, partitions: set[_UnderWay]) -> None:
    while workers.is_active(worker):
        for x in list(partitions):
            if time.monotonic() > x.start + _PATIENCE_SECONDS and (rows := x.rows()) != x.reported:
                x.reported = rows
                workers.send_event(worker, x.key, x.topic, (RUNNING, x.join_id, x.number, rows))
        await asyncio.sleep(_POLL_SECONDS)
