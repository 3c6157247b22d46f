"""A stream over a file in a remote store, whose failures are djoin's own errors."""

import io
from typing import Any

from djoin.locations import reporting


class RemoteStream(io.BufferedIOBase):
    """An open file of fsspec's, wrapped so that no failure shows the secrets in its URL.

    Each read is a request by name. If the file moves meanwhile, it is read on from ``moved_to``.
    """

    def __init__(self, fs: Any, location: str, moved_to: str | None = None) -> None:
        self._fs, self._location, self._moved_to = fs, location, moved_to
        self._stream: Any = None
        with reporting("read", location):
            self._stream = fs.open(location, "rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.tell()
        with reporting("read", self._location):
            try:
                return bytes(self._stream.read(-1 if size is None else size))
            except Exception:  # Not every client calls a missing object FileNotFoundError.
                self._fs.invalidate_cache()
                if self._moved_to is None or not self._fs.exists(self._moved_to):
                    raise
            self._stream.close()
            self._stream, self._moved_to = self._fs.open(self._moved_to, "rb"), None
        self.seek(start)
        return self.read(size)

    def read1(self, size: int = -1, /) -> bytes:
        return self.read(size)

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
