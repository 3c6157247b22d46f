"""Chunks kept as pickles: in memory while they are few, then in the worker's own folder."""

import pickle
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

from djoin.compat.worker import dumps
from djoin.errors import InputError
from djoin.shuffle.exchange.spill import SpillFile

MEMORY_PER_PICKLED_BYTE = 8  # As Python objects, in a dict.


class SpillBuffer:
    """Can be read many times. Its file goes when it does, and never leaves its process."""

    def __init__(self, limit: int, data: bytes = b"", records: int = 0) -> None:
        self.limit, self.records, self.nbytes = limit, records, 0
        self._held: list[bytes] = []
        self._file: SpillFile | None = None
        self._write(data)

    @staticmethod
    def of(chunks: Iterable[Any], limit: int) -> "SpillBuffer":
        spool = SpillBuffer(limit)
        for chunk in chunks:
            spool.add(chunk)
        return spool

    @property
    def spilled_bytes(self) -> int:
        return 0 if self._file is None else self.nbytes

    def add(self, chunk: tuple[list[Any], ...]) -> None:
        """A chunk is some lists of one length."""
        try:
            data = dumps(chunk)
        except Exception as error:  # Whatever a record's own __reduce__ raises.
            raise InputError(f"A record can't be pickled, so it can't move: {error}") from error
        self.records += len(chunk[0])
        self._write(data)

    def __iter__(self) -> Iterator[Any]:
        with BytesIO(self._data()) if self._file is None else self._file.path.open("rb") as file:
            while file.tell() < self.nbytes:
                yield pickle.load(file)

    def __reduce__(self) -> tuple[Any, ...]:
        return SpillBuffer, (self.limit, self._data(), self.records)

    def __sizeof__(self) -> int:
        return self.nbytes  # Also when on disk: it is what sending it costs.

    def _data(self) -> bytes:
        return b"".join(self._held) if self._file is None else self._file.path.read_bytes()

    def _write(self, data: bytes) -> None:
        self._held.append(data)
        self.nbytes += len(data)
        if self.nbytes <= self.limit:
            return
        self._file = self._file or SpillFile()
        self._file.append(self._held)
        self._held.clear()
