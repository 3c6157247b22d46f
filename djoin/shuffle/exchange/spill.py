"""Pieces that wait in the worker's own folder."""

import asyncio
import gc
import os
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask.config
from distributed import Worker

from djoin.errors import LimitError
from djoin.kernels.compiled import Array
from djoin.shuffle.exchange.serialization import SpilledShard, pack, read_from

_live: "weakref.WeakSet[SpillFile]" = weakref.WeakSet()
_watched: "weakref.WeakSet[Any]" = weakref.WeakSet()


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

    def read(self, start: int, nbytes: int) -> Array:
        with self.path.open("rb") as file:
            return read_from(file, start, nbytes)

    def spill(self, piece: Any) -> SpilledShard:
        start = self.nbytes
        self.append(pack(piece))
        return SpilledShard(self.read, start, self.nbytes - start)


def spill_all(pieces: Mapping[int, Any]) -> dict[int, SpilledShard]:
    file = SpillFile()
    return {destination: file.spill(piece) for destination, piece in pieces.items()}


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
