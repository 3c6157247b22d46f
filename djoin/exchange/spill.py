"""Pieces that wait in the worker's own folder."""

import asyncio
import gc
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
from distributed import Worker
from distributed.protocol.pickle import dumps

from djoin.errors import LimitError

_live: "weakref.WeakSet[SpillFile]" = weakref.WeakSet()
_watched: "weakref.WeakSet[Any]" = weakref.WeakSet()


@dataclass(frozen=True)
class Parked:
    """A pickled piece in a file. Sent to another process, it arrives as the piece itself."""

    read: Callable[[int, int], bytes]
    start: int
    nbytes: int

    def load(self) -> Any:
        return pickle.loads(self.read(self.start, self.nbytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.read(self.start, self.nbytes),)

    def __sizeof__(self) -> int:
        return self.nbytes


class SpillFile:
    """Goes when it is removed or no longer used. Its name never leaves its process."""

    def __init__(self) -> None:
        worker, self.nbytes = _this_worker(), 0
        folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        if worker is not None:
            folder = worker.local_directory
        try:
            descriptor, name = tempfile.mkstemp(".spill", "djoin-", folder)
        except OSError as error:
            raise no_room(folder, error.strerror) from error
        os.close(descriptor)
        self.path = Path(name)
        _live.add(self)
        self.remove = weakref.finalize(self, _remove, self.path)
        if worker is not None:
            worker.loop.add_callback(_collect_when_idle, worker)

    def append(self, blocks: Iterable[bytes]) -> None:
        try:
            with self.path.open("ab") as file:
                file.writelines(blocks)
                self.nbytes = file.tell()
        except OSError as error:
            self.remove()
            raise no_room(self.path.parent, error.strerror) from error

    def read(self, start: int, nbytes: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(nbytes)

    def park(self, piece: Any) -> Parked:
        start = self.nbytes
        self.append([dumps(piece)])
        return Parked(self.read, start, self.nbytes - start)


def park_all(pieces: Mapping[int, Any]) -> dict[int, Parked]:
    file = SpillFile()
    return {destination: file.park(piece) for destination, piece in pieces.items()}


def no_room(folder: object, reason: object) -> LimitError:
    return LimitError(
        f"Can't spill to {folder}: {reason}. Free some space there, or point "
        "Dask's temporary-directory setting at a larger disk."
    )


def _this_worker() -> Any:
    # Not get_worker: pieces also arrive on a worker's event loop, outside any task.
    alive = (w for w in list(Worker._instances) if w.status.name in ("running", "paused"))
    return next(alive, None)


async def _collect_when_idle(worker: Any) -> None:
    """A failed task's traceback holds its files in a cycle, which an idle worker never frees."""
    if worker in _watched:
        return
    _watched.add(worker)
    collected_at = None
    while _live and worker.status.name in ("running", "paused"):
        await asyncio.sleep(1)
        state = worker.state.executed_count, len(worker.state.tasks)
        if _live and not worker.state.executing and state != collected_at:
            collected_at = state
            gc.collect()
    _watched.discard(worker)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
