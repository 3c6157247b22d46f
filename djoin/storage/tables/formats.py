"""Recognise the folders of Delta, Iceberg and Hudi tables, which djoin refuses to read.

Such a table keeps the files of its earlier versions, and a log says which files and rows count.
Reading the folder as plain Parquet would bring back deleted rows and repeat updated ones.
"""

import glob
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from djoin.errors import InputError
from djoin.locations import is_local, name_of
from djoin.storage.walk import Walker, child

ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[\w-]+)(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text")
_LOG_FOLDERS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}


def require_no_table(walker: Walker, folders: Iterable[str]) -> None:
    """Raise if one of the folders is a table's, or lies anywhere inside a table's."""
    checked: set[str] = set()
    for folder in folders:
        for start in (folder, walker.real(folder)):
            for ancestor in _upwards(walker, start):
                if ancestor in checked:
                    break
                checked.add(ancestor)
                if kind := _table_in(walker, ancestor):
                    raise InputError(
                        f"{name_of(walker.fs, ancestor)} is {kind} table, which djoin can't read: "
                        "only its log says which of its files and rows count. Load it with that "
                        "format's own library, and pass the rows or export them to Parquet."
                    )


def _upwards(walker: Walker, folder: str) -> Iterator[str]:
    """Yield a folder and each one above it, up to its bucket, its host or the disk's root."""
    while folder and not folder.endswith("/"):
        yield folder
        folder = folder.rpartition("/")[0]
    if is_local(walker.fs) or folder in walker.listed:
        yield folder or walker.fs.root_marker


def _table_in(walker: Walker, folder: str) -> str | None:
    """Return the kind of table whose top folder this is, with its article, or None."""

    def has(name: str) -> bool:
        if folder in walker.listed:
            return name in walker.listed[folder].folders
        # A reader's rights often end above the data, and each store refuses in its own way.
        with suppress(Exception):
            return bool(walker.fs.isdir(child(folder, name)))
        return False

    for name, kind in _LOG_FOLDERS.items():
        if has(name):
            return kind
    if has("metadata"):
        with suppress(InputError):
            names = walker.contents(child(folder, "metadata")).files
            return "an Iceberg" if any(map(ICEBERG_METADATA.fullmatch, names)) else None
    return None


def require_no_table_behind(given: Iterable[str], fs: Any, locations: Iterable[str]) -> None:
    """Raise if another reader found a table's files, other than those that were given by name."""
    named = {path.rpartition("/")[2] for path in given if not glob.has_magic(path)}
    split = (location.rpartition("/") for location in locations)
    require_no_table(Walker(fs), dict.fromkeys(top for top, _, name in split if name not in named))
