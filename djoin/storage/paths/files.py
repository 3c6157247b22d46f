"""One stored file: its name, what the name says of its format, and the version that was listed."""

import io
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from fsspec.utils import infer_compression

from djoin.choices import Format
from djoin.errors import InputError, MissingFileError
from djoin.locations import Path as Path
from djoin.locations import (
    is_in_memory,
    is_local,
    is_object_store,
    name_of,
    reporting,
)
from djoin.storage.paths.remote import RemoteStream, in_parallel

FILE_ENDINGS: dict[Format, tuple[str, ...]] = {
    "parquet": (".parquet", ".parq", ".pq"),
    "csv": (".csv", ".txt"),
    "tsv": (".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "ipc": (".arrow", ".arrows", ".feather", ".ipc"),
    "orc": (".orc",),
}
BINARY_FORMATS = {"parquet": "Parquet", "ipc": "Arrow IPC", "orc": "ORC"}  # With their names.
PARQUET_MAGIC = b"PAR1"  # The first and the last four bytes of a Parquet file.

# The names that file systems give to something that changes when a file does, the best first.
_TAG_FIELDS = ("ETag", "etag")
_TIME_FIELDS = ("mtime", "LastModified", "Last-Modified", "last_modified", "modify", "updated")
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class File:
    """One file on an fsspec file system, as it was when djoin listed it.

    Two are equal only if the same plan holds for both, so a ``File`` can be the key of a cache.
    """

    fs: Any
    path: str  # The name to print. It has no password or query string, so it may not open.
    location: str = field(repr=False)
    size: int
    version: str
    # The folders above the file whose ``key=value`` names give it columns, outermost first.
    folders: tuple[str, ...] = ()
    # The serialized schema of its table, if that may call the file's columns by other names.
    table_schema: bytes | None = field(default=None, repr=False)
    # Where a commit that replaces this file puts it, if it belongs to a dataset.
    kept_at: str | None = field(default=None, repr=False)

    @property
    def compression(self) -> str | None:
        found: str | None = infer_compression(self.path) or infer_compression(self.location)
        return found

    def open(self) -> Any:
        """Open the stored bytes, or raise if the file has changed since it was listed.

        Fragments are cut by offset, so reading a changed file would lose rows.
        """
        try:
            with reporting("read", self.location):
                stream = self._open_if_unchanged()
                if stream is None:  # What differed may have been this process's old listing.
                    self.fs.invalidate_cache()
                    stream = self._open_if_unchanged()
        except MissingFileError:
            raise MissingFileError(
                f"{self.path} is gone, or this worker can't see it. "
                "Every worker must reach the file under the same path. If a write has replaced "
                "it since djoin planned with it, read it again. A dataset keeps replaced files "
                "for as long as the djoin.keep-replaced setting says."
            ) from None
        if stream is None:
            raise InputError(f"{self.path} changed after djoin planned with it. Read it again.")
        return stream

    def _open_if_unchanged(self) -> Any:
        try:
            return self._open_in_place()
        except FileNotFoundError:
            if self.kept_at is None:
                raise
        # Its name is never used again, and a copy has a version of its own.
        self.fs.invalidate_cache()
        kept = file_at(self.fs, self.kept_at)
        return kept._open_in_place() if kept.size == self.size else None

    def _open_in_place(self) -> Any:
        if is_object_store(self.fs):  # Opening asks for the tag anyway.
            stream = RemoteStream(self.fs, self.location, self.kept_at)
            if tag := _first_of(stream.details, _TAG_FIELDS):
                return stream if tag == self.version else None
        size, version, whole = _examine(self.fs, self.location)
        if (size, version) != (self.size, self.version):
            return None
        if whole is not None:
            return io.BytesIO(whole)
        if is_local(self.fs):
            return pa.OSFile(self.location)
        if is_in_memory(self.fs):  # It hands every reader the same stream, with one position.
            return io.BytesIO(self.fs.open(self.location).getvalue())
        return RemoteStream(self.fs, self.location, self.kept_at)


def file_at(fs: Any, location: str, folders: tuple[str, ...] = ()) -> File:
    """Return the ``File`` at this exact location, as it is now."""
    with reporting("read", location):
        size, version, _ = _examine(fs, location)
    return File(fs, name_of(fs, location), location, size, version, folders)


def files_at(fs: Any, locations: Sequence[str]) -> list[File]:
    """Return a ``File`` for each of these exact locations."""
    return in_parallel(lambda location: file_at(fs, location), locations, fs)


def without_compression(name: str) -> str:
    """Return a file's name without the ending that shows how it is compressed, if it has one."""
    return os.path.splitext(name)[0] if infer_compression(name) else name


def format_named(name: str) -> Format | None:
    """Return the format that a file's name shows, or None if it shows none."""
    name = without_compression(name).lower()
    return next((format for format, ends in FILE_ENDINGS.items() if name.endswith(ends)), None)


def _examine(fs: Any, location: str) -> tuple[int, str, bytes | None]:
    """Return a file's size, its version, and its bytes if they had to be fetched whole.

    An object store's ETag changes with the bytes. A time of modification needn't, as after
    ``cp -p``, and web servers make their ETags from that time. So elsewhere the version includes a
    checksum of the bytes that a plan is made from.
    """
    if is_local(fs):
        with open(location, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())

            def read_local(start: int, stop: int) -> bytes:
                file.seek(start)
                return file.read(stop - start)

            checksum = _checksum(file.read(_HEAD_BYTES), status.st_size, read_local)
        return status.st_size, f"{status.st_mtime} {checksum}", None

    def read(start: int, stop: int) -> bytes:
        return bytes(fs.cat_file(location, start=start, end=stop))

    info = fs.info(location)
    size = info["size"]
    if is_object_store(fs) and (tag := _first_of(info, _TAG_FIELDS)):
        return size, tag, None
    in_one_piece = size is None or size <= _HEAD_BYTES or not info.get("partial", True)
    head = fs.cat_file(location) if in_one_piece else read(0, _HEAD_BYTES)
    if in_one_piece or len(head) > _HEAD_BYTES:  # A server may ignore the range.
        return len(head), str(zlib.crc32(head)), head
    stamp = _first_of(info, (*_TAG_FIELDS, *_TIME_FIELDS))
    return size, f"{stamp} {_checksum(head, size, read)}", None


def _checksum(head: bytes, size: int, read: Callable[[int, int], bytes]) -> int:
    """Return a checksum of a file's first bytes and, if it is Parquet, of its footer."""
    checksum = zlib.crc32(head)
    if size > len(head) and head.startswith(PARQUET_MAGIC):
        trailer = read(size - 8, size)  # The footer's length, and the magic bytes again.
        if trailer.endswith(PARQUET_MAGIC):
            start = size - 8 - int.from_bytes(trailer[:4], "little")
            checksum = zlib.crc32(read(max(0, start), size), checksum)
    return checksum


def _first_of(info: Mapping[str, Any], fields: Sequence[str]) -> str:
    return next((str(info[name]) for name in fields if info.get(name)), "")
