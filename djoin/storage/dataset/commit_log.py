"""The commit log of a dataset on GCS or Azure, where the one atomic step is an exclusive create.

Each commit creates the log's next *entry*, a numbered file that holds the whole manifest, so only
one writer gets each number. ``_djoin.json`` is then a copy, which may be behind. An entry is
deleted only once there is a higher one, so a slow writer that creates it anew changes nothing.
"""

import json
import re
from contextlib import suppress
from typing import Any

from djoin.storage.dataset.names import MANIFEST_NAME

_LOG_FOLDER = "_djoin.commits"
_ENTRY = re.compile(r"/(\d{12})\.json$")


def entry_path(folder: str, manifest: bytes) -> str:
    """Return the path of the entry whose creation commits this manifest."""
    return _path(folder, _number_in(manifest))


def newest(fs: Any, folder: str, copy: bytes | None) -> bytes | None:
    """Return the current manifest, given what ``_djoin.json`` holds."""
    found, number = copy, _number_in(copy)
    # An entry counts only if it is still the highest after it was read.
    while (highest := max(_numbers(fs, folder), default=0)) > number:
        with suppress(FileNotFoundError):
            found, number = bytes(fs.cat_file(_path(folder, highest))), highest
    return found


def checkpoint(fs: Any, folder: str, manifest: bytes) -> None:
    """Bring ``_djoin.json`` up to this committed manifest or a later one, and trim the log."""
    copy = None
    while copy != manifest:  # A quicker writer's copy may just have been overwritten.
        fs.pipe_file(f"{folder}/{MANIFEST_NAME}", copy := manifest)
        manifest = newest(fs, folder, copy) or copy
    for number in sorted(_numbers(fs, folder))[:-1]:
        with suppress(FileNotFoundError):
            fs.rm_file(_path(folder, number))


def _path(folder: str, number: int) -> str:
    return f"{folder}/{_LOG_FOLDER}/{number:012}.json"


def _numbers(fs: Any, folder: str) -> list[int]:
    fs.invalidate_cache()
    try:
        paths = fs.ls(f"{folder}/{_LOG_FOLDER}", detail=False)
    except FileNotFoundError:
        return []
    return [int(match[1]) for match in map(_ENTRY.search, paths) if match]


def _number_in(manifest: bytes | None) -> int:
    """Return a manifest's number. It is 0 for a damaged one, which any entry then outranks."""
    try:
        return int(json.loads(manifest or b"")["commit"])
    except (ValueError, KeyError, TypeError):
        return 0
