"""Requests to a remote store: several at once, and a stream whose failures are djoin's errors."""

import io
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from djoin.locations import reporting, takes_ranges

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16


def in_parallel(func: Callable[[Any], T], items: Sequence[Any], fs: Any = None) -> list[T]:
    """Apply a function to each item, on threads if there are many, and keep the order.

    This is for requests whose cost is a remote store's latency. So two are many, if ``fs`` is
    such a store.
    """
    if len(items) <= (1 if fs and takes_ranges(fs) else 32):
        return [func(item) for item in items]
    step = -(-len(items) // _REQUESTS_AT_ONCE)
    chunks = (items[start : start + step] for start in range(0, len(items), step))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return [
            x for found in pool.map(lambda chunk: list(map(func, chunk)), chunks) for x in found
        ]


class RemoteStream(io.BufferedIOBase):
    """An open file of fsspec's, wrapped so that no failure shows the secrets in its URL.

    Each read is a request by name. If the file moves meanwhile, it is read on from ``moved_to``.
    """

    def __init__(self, fs: Any, location: str, moved_to: str | None = None) -> None:
        self._fs, self._location, self._moved_to = fs, location, moved_to
        self._stream: Any = None
        with reporting("read", location):
            self._stream = fs.open(location, "rb")

    @property
    def details(self) -> Mapping[str, Any]:
        """What an object store said of the file when it was opened."""
        return self._stream.details  # type: ignore[no-any-return]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        """Read on. fsspec fetches megabytes ahead, which suits a reader of the whole file."""
        start = self.tell()
        return self._wherever_it_is(lambda: self._read_at(start, -1 if size is None else size))

    def read1(self, size: int = -1, /) -> bytes:
        return self.read(size)

    def read_ranges(self, ranges: Sequence[range]) -> list[bytes]:
        """Return the bytes of some ranges. If the store allows, fetch only those, all at once."""

        def fetch(wanted: range) -> bytes:
            stop = min(wanted.stop, self._stream.size)
            return self._stream.cache.fetcher(wanted.start, stop) if wanted.start < stop else b""

        def fetch_all() -> list[bytes]:
            if not takes_ranges(self._fs):
                return [self._read_at(wanted.start, len(wanted)) for wanted in ranges]
            return in_parallel(fetch, ranges, self._fs)

        return self._wherever_it_is(fetch_all)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        with reporting("read", self._location):
            self._stream.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._stream.tell())

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        super().close()

    def _read_at(self, start: int, size: int) -> bytes:
        if start != self._stream.tell():
            self._stream.seek(start)
        return bytes(self._stream.read(size))

    def _wherever_it_is(self, read: Callable[[], T]) -> T:
        with reporting("read", self._location):
            try:
                return read()
            except Exception:  # Not every client calls a missing object FileNotFoundError.
                self._fs.invalidate_cache()
                if self._moved_to is None or not self._fs.exists(self._moved_to):
                    raise
            self._stream.close()
            self._stream, self._moved_to = self._fs.open(self._moved_to, "rb"), None
            return read()
