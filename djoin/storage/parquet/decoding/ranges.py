"""Fetch ranges of a remote file side by side, and read them as if from the file."""

import io
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from djoin.storage.paths.files import File
from djoin.storage.paths.remote import RemoteStream

_WIDEST_GAP = 2**16  # Fetching this much in vain costs less than another request.
_LONGEST_JOINED = 2**23  # A store limits the speed of each request, so more goes in several.


def open_ranges(file: File, ranges: Iterable[range]) -> Any:
    """Open a file of which these ranges will be read, and little else."""
    stream = file.open()
    return Prefetched(stream, ranges) if isinstance(stream, RemoteStream) else stream


class Prefetched(io.BufferedIOBase):
    """A stream that holds some ranges of another in memory, and asks that one for the rest."""

    def __init__(self, stream: RemoteStream, ranges: Iterable[range]) -> None:
        self._stream, self._at = stream, 0
        joined: list[range] = []
        for wanted in sorted(ranges, key=lambda wanted: wanted.start):
            is_near = bool(joined) and wanted.start <= joined[-1].stop + _WIDEST_GAP
            if is_near and wanted.stop <= joined[-1].start + _LONGEST_JOINED:
                joined[-1] = range(joined[-1].start, max(joined[-1].stop, wanted.stop))
            else:
                joined.append(wanted)
        self._starts = [block.start for block in joined]
        self._blocks = [memoryview(block) for block in stream.read_ranges(joined)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        is_rest = size is None or size < 0
        return bytes(self._next(self._stream.seek(0, io.SEEK_END) if is_rest else size or 0))

    def readinto(self, target: Any, /) -> int:
        found = self._next(len(target))
        memoryview(target)[: len(found)] = found
        return len(found)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_END:
            offset = self._stream.seek(offset, whence)
        self._at = offset + (self._at if whence == io.SEEK_CUR else 0)
        return self._at

    def tell(self) -> int:
        return self._at

    def close(self) -> None:
        self._stream.close()
        super().close()

    def _next(self, size: int) -> memoryview:
        found, number = memoryview(b""), bisect_right(self._starts, self._at) - 1
        if number >= 0:
            start = self._at - self._starts[number]
            found = self._blocks[number][start : start + size]
        if len(found) != size:
            found = memoryview(self._stream.read_ranges([range(self._at, self._at + size)])[0])
        self._at += len(found)
        return found
