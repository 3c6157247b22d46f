"""Unpack a compressed file, which for a zip means finding its one data file, and find its size."""

import io
from typing import Any
from zipfile import ZipFile, ZipInfo

import fsspec.compression

from djoin.errors import InputError
from djoin.storage.paths.files import File
from djoin.storage.paths.walk import is_hidden

_NAMES_SHOWN = 3
_FETCHED, _STORED_STEP, _UNPACKED_STEP = 2**18, 2**10, 2**12
_FEWEST_STORED, _MOST_UNPACKED = 2**15, 2**28
_BEST_GZIP_RATIO = 1032


def unpacked(file: File, stored: Any) -> Any:
    """Return a stream of a file's contents, given the open stream of its stored bytes."""
    if file.compression is None:
        return stored
    if file.compression != "zip":
        return fsspec.compression.compr[file.compression](stored, mode="rb")
    archive = ZipFile(stored)
    return archive.open(_data_file(file, archive))


def unpacked_size(file: File, stored: Any, sample_bytes: int) -> int:
    """Estimate the size of a compressed file's contents, from at least this many of their bytes."""
    if file.compression == "zip":
        return _data_file(file, ZipFile(stored)).file_size
    trickle = _Trickle(stored)
    stream, size, taken = unpacked(file, trickle), 0, 0
    while step := len(stream.read(_UNPACKED_STEP)):
        # A decompressor reads ahead. Only when it asks for more has it used up what it had.
        is_used_up = trickle.taken > taken >= _FEWEST_STORED
        size += step
        if (is_used_up and size > sample_bytes) or size >= _MOST_UNPACKED:
            return max(size * file.size // taken, _stated_size(file, stored))
        taken = trickle.taken
    return size


def _stated_size(file: File, stored: Any) -> int:
    """Return the size that ends a gzip file. It is too low past 4 GiB, or with several members."""
    if file.compression != "gzip":
        return 0
    stored.seek(file.size - 4)
    return min(int.from_bytes(stored.read(4), "little"), _BEST_GZIP_RATIO * file.size)


class _Trickle(io.RawIOBase):
    """A stream that gives another's bytes a few at a time, and counts them."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.taken = stream, 0
        self._fetched = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        part = memoryview(buffer)[:_STORED_STEP]
        if (size := self._fetched.readinto(part)) < len(part):
            self._fetched = io.BytesIO(self._stream.read(_FETCHED))  # It may take a request.
            size += self._fetched.readinto(part[size:])
        self.taken += size
        return size


def _data_file(file: File, archive: ZipFile) -> ZipInfo:
    members = [member for member in archive.infolist() if not member.is_dir()]
    if len(members) > 1:  # macOS adds __MACOSX/ and .DS_Store to what it packs.
        members = [member for member in members if not is_hidden(member.filename)]
    if not members:
        raise InputError(f"{file.path} holds no data file.")
    if len(members) > 1:
        names = [member.filename for member in members]
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if names[_NAMES_SHOWN:] else "")
        raise InputError(
            f"{file.path} holds several files ({shown}). Pick one by its name, or several by a "
            f"glob, as in zip://{names[0]}::{file.path}"
        )
    return members[0]
