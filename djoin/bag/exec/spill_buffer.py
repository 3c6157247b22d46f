"""Store chunks as pickles: in memory while they are small, then in the worker's own folder."""

import pickle
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

from djoin.compat.worker import dumps
from djoin.errors import InputError
from djoin.shuffle.exchange.spill import SpillFile

# About how many times their pickled size records take as Python objects in a dict.
MEMORY_PER_PICKLED_BYTE = 8


def pickled(chunk: tuple[list[Any], ...]) -> bytes:
    """Return a chunk's pickle. Raise if one of its records has none."""
    try:
        return bytes(dumps(chunk))
    except Exception as error:  # Whatever a record's own __reduce__ raises.
        raise InputError(f"A record can't be pickled, so it can't move: {error}") from error


class SpillBuffer:
    """A sequence of pickled chunks that moves to a file once it exceeds ``limit`` bytes.

    It can be iterated many times. The file is deleted with the buffer and never leaves its
    process: a pickle of the buffer holds the bytes themselves.
    """

    def __init__(self, limit: int, data: bytes = b"", records: int = 0) -> None:
        self.limit, self.records, self.nbytes = limit, records, 0
        self._in_memory: list[bytes] = []
        self._file: SpillFile | None = None
        self._write(data)

    @staticmethod
    def of(chunks: Iterable[Any], limit: int) -> "SpillBuffer":
        """Return a buffer that holds all of the chunks."""
        buffer = SpillBuffer(limit)
        for chunk in chunks:
            buffer.add(chunk)
        return buffer

    @property
    def spilled_bytes(self) -> int:
        return 0 if self._file is None else self.nbytes

    def add(self, chunk: tuple[list[Any], ...]) -> None:
        """Append a chunk, which here is any tuple of lists. The first has an entry per record."""
        self.extend(pickled(chunk), len(chunk[0]))

    def extend(self, data: bytes, records: int) -> None:
        """Append the pickles of some chunks, which hold so many records."""
        self.records += records
        self._write(data)

    def __iter__(self) -> Iterator[Any]:
        with BytesIO(self._data()) if self._file is None else self._file.path.open("rb") as file:
            while file.tell() < self.nbytes:
                yield pickle.load(file)

    def __reduce__(self) -> tuple[Any, ...]:
        return SpillBuffer, (self.limit, self._data(), self.records)

    def __sizeof__(self) -> int:
        return self.nbytes  # Even when spilled, since this is what it costs to send.

    def _data(self) -> bytes:
        return b"".join(self._in_memory) if self._file is None else self._file.path.read_bytes()

    def _write(self, data: bytes) -> None:
        self._in_memory.append(data)
        self.nbytes += len(data)
        if self.nbytes <= self.limit:
            return
        self._file = self._file or SpillFile()
        self._file.append(self._in_memory)
        self._in_memory.clear()
