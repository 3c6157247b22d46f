"""One side's records, kept to be probed many times."""

import multiprocessing
import threading
import uuid
from collections.abc import Sequence
from typing import Any

from distributed import Worker

from djoin.bag.exec.joiner import Joiner, RecordTable
from djoin.bag.exec.partitioning import BufferedChunks
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, SpillBuffer
from djoin.plan.spec import Side


class BuildSide:
    """Only its pickles travel: each process builds the dict on first use."""

    def __init__(self, token: str, received: BufferedChunks) -> None:
        self.token, self.received = token, received
        self._lock = threading.Lock()
        self._table: RecordTable | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.token, self.received)

    def __sizeof__(self) -> int:
        return MEMORY_PER_PICKLED_BYTE * self.received.nbytes

    def table(self, joiner: Joiner) -> RecordTable:
        with self._lock:
            if self._table is None:
                self._table = RecordTable(self.received, joiner.spec.nulls_equal)
            return self._table


_latest: dict[str, BuildSide] = {}


def _arrive(token: str, received: BufferedChunks) -> BuildSide:
    """The multiprocessing scheduler sends a task's inputs afresh, so its processes keep one."""
    if multiprocessing.parent_process() is None or Worker._instances:
        return BuildSide(token, received)
    if token not in _latest:
        _latest.clear()
    return _latest.setdefault(token, BuildSide(token, received))


def hold(joiner: Joiner, side: Side, parts: Sequence[SpillBuffer], *_gates: object) -> BuildSide:
    held = BuildSide(uuid.uuid4().hex, BufferedChunks(parts))
    if joiner.spec.unique[side]:
        held.table(joiner).require_unique(side)
    return held
