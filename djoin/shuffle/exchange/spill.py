"""Temporary files for data that is spilled, which means put on disk to save memory."""

import asyncio
import gc
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask.config
import numpy as np

from djoin.compat.worker import (
    active_worker,
    is_active,
    run_on_event_loop,
    running_keys,
    task_counts,
)
from djoin.errors import LimitError
from djoin.kernels.compiled import Array
from djoin.messages import Message
from djoin.shuffle.exchange.serialization import pack, read_bytes, unpack
from djoin.shuffle.exchange.shards import LazyShard, ReceivedShards

_live_files: "weakref.WeakSet[SpillFile]" = weakref.WeakSet()
_watched_workers: "weakref.WeakSet[Any]" = weakref.WeakSet()


class SpillFile:
    """A temporary file that is only appended to, and is read at any offset.

    It lies in the worker's own folder, or with no worker in Dask's temporary directory. It is
    deleted by ``remove()``, or once nothing refers to it. Its name never leaves its process. A
    write that fails, as on a full disk, deletes it and raises ``LimitError``.
    """

    def __init__(self) -> None:
        # Not ``get_worker``: data also arrives on a worker's event loop, outside any task.
        worker, self.nbytes = active_worker(), 0
        folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        if worker is not None:
            folder = worker.local_directory
        try:
            descriptor, name = tempfile.mkstemp(".spill", "djoin-", folder)
        except OSError as error:
            raise spill_error(folder, error.strerror) from error
        os.close(descriptor)
        self.path = Path(name)
        _live_files.add(self)
        self.remove = weakref.finalize(self, _remove, self.path)
        if worker is not None:
            run_on_event_loop(worker, _collect_garbage_when_idle, worker)

    def append(self, blocks: Iterable[bytes]) -> None:
        try:
            with self.path.open("ab") as file:
                file.writelines(blocks)
                self.nbytes = file.tell()
        except OSError as error:
            self.remove()
            raise spill_error(self.path.parent, error.strerror) from error

    def read(self, start: int, nbytes: int) -> Array:
        with self.path.open("rb") as file:
            return read_bytes(file, start, nbytes)

    def mapped(self, start: int, nbytes: int) -> Array:
        """Return what ``read`` does, but as a memory map, of which only the used pages are read."""
        return np.memmap(self.path, np.uint8, "c", start, nbytes)

    def spill(self, shard: Any) -> LazyShard:
        """Append a shard, and return a reference to it, which keeps the file alive."""
        return self.spill_all([shard])[0]

    def spill_all(self, shards: Iterable[Any]) -> list[LazyShard]:
        """Do as ``spill`` does for each shard, but open the file once."""
        references = []

        def buffers(start: int) -> Iterator[Any]:
            for packed in map(pack, shards):
                nbytes = sum(map(len, packed))
                references.append(LazyShard(partial(self._load, start, nbytes), nbytes))
                start += nbytes
                yield from packed

        self.append(buffers(self.nbytes))
        return references

    def _load(self, start: int, nbytes: int) -> Any:
        return unpack(self.read(start, nbytes))


def buffered(parts: Iterable[Any], nbytes: int) -> ReceivedShards:
    """Take all the parts, to be read again. After the first, those beyond ``nbytes`` spill."""
    shards, file = [], None
    for number, part in enumerate(parts):
        nbytes -= part.nbytes
        if number and nbytes < 0:
            file = file or SpillFile()
            part = file.spill(part)
        shards.append((number, part))
    return ReceivedShards(shards)


def spill_error(folder: object, reason: object) -> LimitError:
    """Return the error for a folder that can't be written to."""
    return LimitError(
        Message(
            f"Can't spill to {folder}: {reason}.",
            "free some space there",
            "point Dask's temporary-directory setting at a larger disk",
        )
    )


async def _collect_garbage_when_idle(worker: Any) -> None:
    """Run the cycle collector each time the worker falls idle, for as long as spill files exist.

    A failed task's traceback holds its files in a reference cycle. An idle worker allocates too
    little to start the collector, so the files would stay on disk.
    """
    if worker in _watched_workers:
        return
    _watched_workers.add(worker)
    last_seen = last_collected = None
    while _live_files and is_active(worker):
        await asyncio.sleep(1)
        counts = task_counts(worker)
        # A worker with many short tasks is often between two, so it must have run none of late.
        if _live_files and not running_keys(worker) and last_seen == counts != last_collected:
            last_collected = counts
            gc.collect()
        last_seen = counts
    _watched_workers.discard(worker)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
