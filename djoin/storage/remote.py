"""A stream over a file in a remote store, whose failures are djoin's own errors."""

import io
from typing import Any

from djoin.locations import reporting


class RemoteStream(io.BufferedIOBase):
    """An open file of fsspec's, wrapped so that no failure shows the secrets in its URL."""

    def __init__(self, fs: Any, location: str) -> None:
        self._location = location
        self._stream: Any = None
        with reporting("read", location):
            self._stream = fs.open(location, "rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1, /) -> bytes:
        with reporting("read", self._location):
            return bytes(self._stream.read(-1 if size is None else size))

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
