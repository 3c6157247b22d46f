"""Pieces that wait in the worker's own folder."""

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
        folder, self.nbytes = _scratch_folder(), 0
        try:
            descriptor, name = tempfile.mkstemp(".spill", "djoin-", folder)
        except OSError as error:
            raise no_room(folder, error.strerror) from error
        os.close(descriptor)
        self.path = Path(name)
        self.remove = weakref.finalize(self, _remove, self.path)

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


def _scratch_folder() -> str:
    # Not get_worker: pieces also arrive on a worker's event loop, outside any task.
    folders = (
        w.local_directory for w in list(Worker._instances) if w.status.name in ("running", "paused")
    )
    return str(
        next(folders, None) or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    )


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
