"""Find the files behind a path, a folder, a glob or a URL."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from djoin.choices import Format
from djoin.compat.system import natural_sort_key
from djoin.errors import InputError, MissingFileError
from djoin.messages import Message, Option, Phrase

Path: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")

FILE_ENDINGS: dict[Format, tuple[str, ...]] = {
    "parquet": (".parquet", ".parq", ".pq"),
    "csv": (".csv", ".txt"),
    "tsv": (".tsv", ".tab"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
}
# The names that file systems give to something that changes whenever a file does.
_VERSION_FIELDS = ("mtime", "ETag", "etag", "LastModified", "updated", "created")


@dataclass(frozen=True)
class File:
    """One file on an fsspec file system, as it was when djoin listed it."""

    fs: Any
    path: str
    size: int
    version: str  # A modification time or an ETag.
    # The folders from the path that the user gave (".") down to the file. Empty if they named it.
    folders: tuple[str, ...] = ()

    @property
    def compression(self) -> str | None:
        found: str | None = infer_compression(self.path)
        return found

    @property
    def format(self) -> str | None:
        """The format that the file's name shows, ignoring an ending for compression."""
        name = (os.path.splitext(self.path)[0] if self.compression else self.path).lower()
        return next(
            (format for format, endings in FILE_ENDINGS.items() if name.endswith(endings)), None
        )

    def open(self) -> Any:
        """Open the stored bytes, or raise if the file has changed since it was listed.

        Fragments are cut by offset, so reading a changed file would lose rows.
        """
        try:
            info = self.fs.info(self.path)
        except FileNotFoundError:
            raise MissingFileError(
                f"{self.path} is gone, or this worker can't see it. "
                "Every worker must reach the file under the same path."
            ) from None
        if (info["size"], _version_of(info)) != (self.size, self.version):
            raise InputError(f"{self.path} changed after djoin planned with it. Read it again.")
        local = isinstance(self.fs, LocalFileSystem)
        return pa.OSFile(self.path) if local else self.fs.open(self.path, "rb")


def find_files(
    paths: Path | Sequence[Path], format: str | None, options: Mapping[str, Any] | None
) -> tuple[list[File], str]:
    """Return the data files behind the paths, and their format.

    The files of each path are in natural order, so ``part-2`` comes before ``part-10``. Given a
    ``format``, a folder or glob yields only the files with that format's endings, if it has any.
    Otherwise the files' names must all show the same format.
    """
    known = ", ".join(FILE_ENDINGS)
    if format is not None and format not in FILE_ENDINGS:
        cause = Phrase("{} must be one of {}, not {}.", Option("format"), known, repr(format))
        raise InputError(Message(cause))
    given = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files = [file for path in given for file in _expand(path, options or {})]
    if not files:
        raise MissingFileError(f"There are no data files in {', '.join(given) or 'an empty list'}.")
    if format is not None:
        chosen = [file for file in files if file.format == format]
        return (chosen if chosen and files[0].folders else files), format
    formats = {file.format: file for file in files}
    if None in formats:
        raise InputError(
            Message(
                f"Can't tell the format of {formats[None].path} from its name.",
                Phrase("pass {} ({})", Option("format"), known),
                "pass a glob that leaves it out",
            )
        )
    if len(formats) > 1:
        names = " and ".join(file.path for file in formats.values())
        raise InputError(f"{names} have different formats. Pass a glob that picks one kind.")
    return files, str(files[0].format)


def files_at(fs: Any, paths: Sequence[str]) -> list[File]:
    """Return a ``File`` for each of these exact paths."""
    return in_parallel(lambda path: _file_at(fs, path, ()), paths)


def locate(given: Path, options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """Return the fsspec file system of a path or URL, and the path on it."""
    try:
        fs, path = fsspec.url_to_fs(os.fspath(given), **(options or {}))
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"Can't open {given}: {error}") from error
    fs.invalidate_cache()
    return fs, path.rstrip("/") or "/"


def is_hidden(relative: str) -> bool:
    """Return whether a relative path is a marker or a temporary file rather than data.

    It is if any of its names starts with a dot or an underscore, other than a ``key=value`` folder.
    """
    return any(step.startswith((".", "_")) and "=" not in step for step in relative.split("/"))


def _expand(given: str, options: Mapping[str, Any]) -> list[File]:
    """Return the files behind one file's name, folder or glob."""
    fs, path = locate(given, options)
    if fs.isfile(path):
        return [_file_at(fs, path, ())]
    if fs.isdir(path):
        return _walk(fs, path, path)
    matches = sorted(fs.glob(path), key=natural_sort_key) if glob.has_magic(path) else []
    if not matches:
        raise MissingFileError(f"No such file or folder: {given}")
    root = path[: min(path.index(magic) for magic in "*?[" if magic in path)].rpartition("/")[0]
    walked = {file.path: file for match in matches for file in _walk(fs, match, root)}
    return list(walked.values())


def _walk(fs: Any, path: str, root: str) -> list[File]:
    """Return the files at or below ``path`` that aren't hidden, as seen from ``root``."""
    files = []
    for found in sorted(fs.find(path), key=natural_sort_key):
        relative = found.removeprefix(root.rstrip("/")).strip("/")
        if not is_hidden(relative):
            files.append((found, (".", *relative.split("/")[:-1])))
    return in_parallel(lambda file: _file_at(fs, *file), files)


def _file_at(fs: Any, path: str, folders: tuple[str, ...]) -> File:
    info = fs.info(path)
    return File(fs, path, info["size"], _version_of(info), folders)


def _version_of(info: Mapping[str, Any]) -> str:
    return next((str(info[name]) for name in _VERSION_FIELDS if name in info), "")


def in_parallel(func: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Apply a function to each item, on threads if there are many, and keep the order.

    This is for requests for metadata, whose cost is a remote store's latency.
    """
    if len(items) <= 32:
        return [func(item) for item in items]
    step = len(items) // 16 + 1
    chunks = (items[start : start + step] for start in range(0, len(items), step))
    with ThreadPoolExecutor(16) as pool:
        return [
            x for found in pool.map(lambda chunk: list(map(func, chunk)), chunks) for x in found
        ]
