"""One side's records, kept to be probed many times."""

import multiprocessing
import threading
import uuid
from collections.abc import Sequence
from typing import Any

from distributed import Worker

from djoin.bag.exec.joiner import Joiner, Table
from djoin.bag.exec.partitioning import Received
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, Spool


class Held:
    """Only its pickles travel: each process builds the dict on first use."""

    def __init__(self, token: str, received: Received) -> None:
        self.token, self.received = token, received
        self._lock = threading.Lock()
        self._table: Table | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.token, self.received)

    def __sizeof__(self) -> int:
        return MEMORY_PER_PICKLED_BYTE * self.received.nbytes

    def table(self, joiner: Joiner) -> Table:
        with self._lock:
            if self._table is None:
                self._table = Table(self.received, joiner.spec.nulls_equal)
            return self._table


_latest: dict[str, Held] = {}


def _arrive(token: str, received: Received) -> Held:
    """The multiprocessing scheduler sends a task's inputs afresh, so its processes keep one."""
    if multiprocessing.parent_process() is None or Worker._instances:
        return Held(token, received)
    if token not in _latest:
        _latest.clear()
    return _latest.setdefault(token, Held(token, received))


def hold(joiner: Joiner, side: int, parts: Sequence[Spool], *_gates: object) -> Held:
    held = Held(uuid.uuid4().hex, Received(parts))
    if joiner.spec.unique[side]:
        held.table(joiner).require_unique(side)
    return held
