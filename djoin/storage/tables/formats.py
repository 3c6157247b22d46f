"""Recognise Delta, Iceberg and Hudi tables.

Such a table keeps the files of its earlier versions, and a log says which files and rows count.
Reading its folder as plain Parquet would bring back deleted rows and repeat updated ones.
"""

import glob
import operator
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress
from typing import Any

from djoin.errors import InputError
from djoin.locations import is_local, name_of, takes_ranges
from djoin.messages import Message, Phrase, Python
from djoin.storage.paths.remote import in_parallel
from djoin.storage.paths.walk import Walker, child

ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[\w-]+)(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text")
DELTA, ICEBERG, HUDI = "a Delta", "an Iceberg", "a Hudi"
_LOG_FOLDERS = {"_delta_log": DELTA, ".hoodie": HUDI}
_TELLING_FOLDERS = (*_LOG_FOLDERS, "metadata")
_CLASSES = {DELTA: ("deltalake", "DeltaTable"), ICEBERG: ("pyiceberg.table", "Table")}
_ADVICE = {
    DELTA: [Phrase("give djoin the path of that folder itself, and no other")],
    ICEBERG: [
        Phrase("give djoin the path of its current metadata file"),
        Phrase("load it from its catalog, and pass {} the table", Python("djoin.read")),
    ],
    HUDI: [Phrase("load it with Hudi's own library, and pass the rows or export them to Parquet")],
}


def kind_of_object(value: Any) -> str | None:
    """Return the kind of table that an object of deltalake's or pyiceberg's is, or else None."""
    for kind, (module, name) in _CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return kind
    return None


@contextmanager
def needing_extra(extra: str, table: str) -> Iterator[None]:
    """Turn the failure of an import in the block into an error that says what to install."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{table} needs djoin's {extra} extra ({error}). "
            f'Install it with: pip install "djoin[{extra}]"'
        ) from error


def require_no_table(walker: Walker, folders: Collection[str], is_write: bool = False) -> None:
    """Raise if one of the folders is a table's, or lies anywhere inside a table's."""
    checked: set[str] = set()
    if takes_ranges(walker.fs):
        in_parallel(operator.call, questions_above(walker, folders), walker.fs)
    for folder in folders:
        for start in (folder, walker.real(folder)):
            for ancestor in _upwards(walker, start):
                if ancestor in checked:
                    break
                checked.add(ancestor)
                if kind := table_in(walker, ancestor):
                    raise _refusal(name_of(walker.fs, ancestor), kind, is_write)


def questions_above(walker: Walker, folders: Iterable[str]) -> list[Callable[[], bool]]:
    """Return the requests that ``require_no_table`` would make in turn, to make side by side."""
    above = dict.fromkeys(x for folder in folders for x in _upwards(walker, folder))
    unknown = (folder for folder in above if folder not in walker.listed)
    return [partial(walker.has_folder, x, name) for x in unknown for name in _TELLING_FOLDERS]


def _refusal(name: str, kind: str, is_write: bool) -> InputError:
    if is_write:
        by_catalog = [Phrase("pass the table from {}'s catalog", Python("pyiceberg"))]
        cause = f"{name} is {kind} table, and only its own log can change it."
        return InputError(Message(cause, *by_catalog[: kind == ICEBERG], "choose another folder"))
    cause = (
        f"{name} is {kind} table, which djoin can't read as a folder of files: only its log says "
        "which of them count."
    )
    return InputError(Message(cause, *_ADVICE[kind]))


def _upwards(walker: Walker, folder: str) -> Iterator[str]:
    """Yield a folder and each one above it, up to its bucket, its host or the disk's root."""
    while folder and not folder.endswith("/"):
        yield folder
        folder = folder.rpartition("/")[0]
    if is_local(walker.fs) or folder in walker.listed:
        yield folder or walker.fs.root_marker


def table_in(walker: Walker, folder: str) -> str | None:
    """Return the kind of table whose top folder this is, with its article, or None."""
    *logs, has_metadata = (walker.has_folder(folder, name) for name in _TELLING_FOLDERS)
    if any(logs):
        return next(compress(_LOG_FOLDERS.values(), logs))
    if has_metadata:
        with suppress(InputError):
            names = walker.contents(child(folder, "metadata")).files
            return ICEBERG if any(map(ICEBERG_METADATA.fullmatch, names)) else None
    return None


def require_no_table_behind(given: Iterable[str], fs: Any, locations: Iterable[str]) -> None:
    """Raise if another reader found a table's files, other than those that were given by name."""
    named = {path.rpartition("/")[2] for path in given if not glob.has_magic(path)}
    split = (location.rpartition("/") for location in locations)
    require_no_table(Walker(fs), dict.fromkeys(top for top, _, name in split if name not in named))
