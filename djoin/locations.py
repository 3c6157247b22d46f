"""Find the fsspec file system behind a path or URL, and name a location without its secrets.

A *location* is what a file system takes to reach a file or folder. It may hold a password or a
signed query string, so messages show only what ``printable`` leaves of it.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

from djoin.errors import DJoinError, InputError, MissingFileError

Path: TypeAlias = str | os.PathLike[str]

_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss"}
_URL = re.compile(r"\w+://\S+")
# A password may hold a slash, as a key for S3 does. Only digits after the colon are a port.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/@:?\[]+:(?!\d+[/?])[^@]*@(?:[^/?]*@)?|[^/?]*@)")
_HTTP_QUERY = re.compile(r"[?#].*", re.DOTALL)
# Elsewhere a question mark may be part of a glob.
_OTHER_QUERY = re.compile(r"\?[\w-]+=.*", re.DOTALL)


def locate(given: Path, options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """Return the fsspec file system of a path or URL, and the location on it."""
    with reporting("open", os.fspath(given)):
        fs, location = fsspec.url_to_fs(os.fspath(given), **(options or {}))
    if is_object_store(fs) and re.match(r"[^/:]+:[^@]*@", location):
        raise InputError(
            f"{printable(given)} has credentials in its URL, where this store doesn't take them. "
            "Set them in the environment."
        )
    fs.invalidate_cache()
    if has_query(location):
        return fs, location
    return fs, location.rstrip("/") or fs.root_marker


def locate_destination(given: Path, options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """Locate a path that is to be written, and raise if its store is read-only or out of reach."""
    fs, location = locate(given, options)
    if is_http(location):
        raise InputError(f"Can't write to {printable(given)}: HTTP is only for reading.")
    with reporting("write to", os.fspath(given)), suppress(FileNotFoundError):
        fs.info(location)
    return fs, location


def is_local(fs: Any) -> bool:
    """Return whether a file system is this machine's own."""
    return isinstance(fs, LocalFileSystem)


def is_object_store(fs: Any) -> bool:
    """Return whether a file system is like S3, where a folder is only a prefix of names."""
    return not _OBJECT_STORES.isdisjoint(_protocols(fs))


def takes_ranges(fs: Any) -> bool:
    """Return whether each read of a file is a request of its own, which may overlap others."""
    return is_object_store(fs) or "http" in _protocols(fs)


def is_s3(fs: Any) -> bool:
    """Return whether a file system is reached through s3fs."""
    return "s3" in _protocols(fs)


def has_exclusive_create(fs: Any) -> bool:
    """Return whether this is GCS or Azure, which create a file in one step unless it exists.

    Every file system takes ``mode="create"``, but most only look first and then write.
    """
    return not {"gs", "gcs", "abfs", "az"}.isdisjoint(_protocols(fs))


def is_in_memory(fs: Any) -> bool:
    """Return whether a file system is fsspec's ``memory://``, which only this process sees."""
    return "memory" in _protocols(fs)


def _protocols(fs: Any) -> list[str]:
    return [fs.protocol] if isinstance(fs.protocol, str) else list(fs.protocol)


def is_http(location: str) -> bool:
    """Return whether a location is on a web server."""
    return location.lower().startswith(("http://", "https://"))


def has_query(location: str) -> bool:
    """Return whether a location is a web address with a query string, and so names one file."""
    return is_http(location) and "?" in location


def printable(given: Path) -> str:
    """Return a path or URL without its user, password and query string.

    >>> printable("zip://*.csv::https://ann:secret@example.com/all.zip?signature=secret")
    'zip://*.csv::https://example.com/all.zip'
    >>> printable("s3://bucket/part-?.csv")
    's3://bucket/part-?.csv'
    """
    text = os.fspath(given)
    if "://" not in text:
        return text
    return "::".join(
        (_HTTP_QUERY if is_http(url) else _OTHER_QUERY).sub("", _CREDENTIALS.sub("", url))
        for url in re.split(r"::(?=\w+://)", text)
    )


def name_of(fs: Any, location: str) -> str:
    """Return the printable name of a location, which may have lost its protocol."""
    if is_object_store(fs):
        return location.partition("?versionId=")[0]
    return printable(location)


@contextmanager
def reporting(action: str, location: str) -> Iterator[None]:
    """Turn whatever a file system raises in the block into an error that names the location."""
    try:
        yield
    except (DJoinError, MemoryError):
        raise
    except Exception as error:  # Each store's client has errors of its own.
        # fsspec calls every failed web request a missing file, and chains the real reason.
        reason = error.__cause__ if is_http(location) and error.__cause__ else error
        missing = isinstance(reason, FileNotFoundError) or getattr(reason, "status", 0) == 404
        shown = printable(location)
        failure = (
            MissingFileError(f"No such file or folder: {shown}")
            if missing
            else InputError(f"Can't {action} {shown}: {_described(reason, location)}")
        )
        try:
            raise failure from None
        finally:
            # The original holds the URL, and a worker would try to pickle it with this one.
            failure.__context__ = None


def _described(error: BaseException, location: str) -> str:
    """Return an error's text without the secrets of this location, or of any URL in the text."""
    text = (str(error) or type(error).__name__).replace(location, printable(location))
    for credentials in _CREDENTIALS.findall(location):
        text = text.replace(credentials, "")
    return _URL.sub(lambda url: printable(url[0]), text)
