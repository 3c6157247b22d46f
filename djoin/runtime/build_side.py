"""The build side of a join: rows that are indexed once, and then probed many times."""

import multiprocessing
import threading
import uuid
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from djoin.compat.worker import hosts_worker

RowsT = TypeVar("RowsT")
IndexT = TypeVar("IndexT")


class BuildSide(Generic[RowsT]):
    """One side's rows, with an index on them that is built on first use.

    Only the rows are pickled. Each process that receives them builds the index once, and its
    threads share it. ``nbytes`` is what rows and index take together, which Dask counts against
    the worker's memory.

    >>> side = BuildSide(["b", "a"], nbytes=100)
    >>> side.index(sorted) is side.index(sorted)
    True
    """

    def __init__(self, rows: RowsT, nbytes: int, token: str | None = None) -> None:
        self.rows, self.nbytes = rows, nbytes
        self._token = token or uuid.uuid4().hex
        self._lock = threading.Lock()
        self._indexes: dict[Hashable, Any] = {}

    def index(self, build: Callable[[RowsT], IndexT], variant: Hashable = None) -> IndexT:
        """Return the index, calling ``build`` the first time. Each ``variant`` has its own."""
        with self._lock:
            if variant not in self._indexes:
                self._indexes[variant] = build(self.rows)
            index: IndexT = self._indexes[variant]
            return index

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.rows, self.nbytes, self._token)

    def __sizeof__(self) -> int:
        return self.nbytes


_latest: dict[str, BuildSide[Any]] = {}


def _unpickled(rows: RowsT, nbytes: int, token: str) -> BuildSide[RowsT]:
    if multiprocessing.parent_process() is None or hosts_worker():
        return BuildSide(rows, nbytes, token)
    # The multiprocessing scheduler sends each task its inputs afresh. So that they aren't indexed
    # afresh too, each of its processes keeps the last build side that it received.
    if token not in _latest:
        _latest.clear()
    return _latest.setdefault(token, BuildSide(rows, nbytes, token))
