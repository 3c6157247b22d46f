"""Chunks kept as pickles: in memory while they are few, then in the worker's own folder."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import dask.config
from distributed import Worker
from distributed.protocol.pickle import dumps

from djoin.errors import InputError, LimitError


class Spool:
    """Can be read many times. Its file goes when it does, and never leaves its process."""

    def __init__(self, limit: int, data: bytes = b"", records: int = 0) -> None:
        self.limit, self.records, self.nbytes = limit, records, 0
        self._held: list[bytes] = []
        self._path: Path | None = None
        self._write(data)

    @staticmethod
    def of(chunks: Iterable[Any], limit: int) -> "Spool":
        spool = Spool(limit)
        for chunk in chunks:
            spool.add(chunk)
        return spool

    @property
    def spilled_bytes(self) -> int:
        return 0 if self._path is None else self.nbytes

    def add(self, chunk: tuple[list[Any], ...]) -> None:
        """A chunk is some lists of one length."""
        try:
            data = dumps(chunk)
        except Exception as error:  # Whatever a record's own __reduce__ raises.
            raise InputError(f"A record can't be pickled, so it can't move: {error}") from error
        self.records += len(chunk[0])
        self._write(data)

    def __iter__(self) -> Iterator[Any]:
        with BytesIO(self._data()) if self._path is None else self._path.open("rb") as file:
            while file.tell() < self.nbytes:
                yield pickle.load(file)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (self.limit, self._data(), self.records)

    def __sizeof__(self) -> int:
        return self.nbytes  # Also when on disk: it is what sending it costs.

    def _data(self) -> bytes:
        return b"".join(self._held) if self._path is None else self._path.read_bytes()

    def _write(self, data: bytes) -> None:
        self._held.append(data)
        self.nbytes += len(data)
        if self.nbytes <= self.limit:
            return
        folder = _scratch_folder()
        try:
            if self._path is None:
                descriptor, name = tempfile.mkstemp(".spill", "djoin-", folder)
                os.close(descriptor)
                self._path = Path(name)
                weakref.finalize(self, _remove, self._path)
            with self._path.open("ab") as file:
                file.writelines(self._held)
        except OSError as error:
            raise LimitError(
                f"Can't spill to {folder}: {error.strerror}. Free some space there, or point "
                "Dask's temporary-directory setting at a larger disk."
            ) from error
        self._held.clear()


def _scratch_folder() -> str:
    # Not get_worker: spools also arrive on a worker's event loop, outside any task.
    folders = (
        w.local_directory for w in list(Worker._instances) if w.status.name in ("running", "paused")
    )
    return str(
        next(folders, None) or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
    )


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
