"""Fetch ranges of a remote file in few requests, and read them as if from the file."""

import io
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

_WIDEST_GAP = 2**16  # Fetching this much in vain costs less than another request.


class Prefetched(io.BufferedIOBase):
    """A stream that holds some ranges of another in memory, and asks that one for the rest."""

    def __init__(self, stream: Any, ranges: Iterable[range]) -> None:
        joined: list[range] = []
        for wanted in sorted(ranges, key=lambda wanted: wanted.start):
            if joined and wanted.start <= joined[-1].stop + _WIDEST_GAP:
                joined[-1] = range(joined[-1].start, max(joined[-1].stop, wanted.stop))
            else:
                joined.append(wanted)
        self._stream, self._at = stream, 0
        self._starts = [block.start for block in joined]
        self._blocks = [self._fetch(block.start, len(block)) for block in joined]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        found, number = b"", bisect_right(self._starts, self._at) - 1
        if number >= 0 and size is not None and size > 0:
            start = self._at - self._starts[number]
            found = self._blocks[number][start : start + size]
        if len(found) != size:
            found = self._fetch(self._at, size)
        self._at += len(found)
        return found

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_END:
            offset = self._stream.seek(offset, whence)
        self._at = offset + (self._at if whence == io.SEEK_CUR else 0)
        return self._at

    def tell(self) -> int:
        return self._at

    def _fetch(self, start: int, size: int | None) -> bytes:
        self._stream.seek(start)
        return bytes(self._stream.read(size))
