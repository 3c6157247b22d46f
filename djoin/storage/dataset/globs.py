"""Read one version of each dataset whose files a glob, a parent folder or a list leads to."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from djoin.errors import InputError, MissingFileError
from djoin.locations import Path, printable
from djoin.storage.dataset.names import PARQUET_FILE, kept_name
from djoin.storage.dataset.reader import Contents
from djoin.storage.paths.files import File
from djoin.storage.paths.listing import find_files


def find_committed_files(
    paths: Path | Sequence[Path], format: str | None, options: Mapping[str, Any] | None
) -> tuple[list[File], str]:
    """Do what ``find_files`` does, and leave out the files of datasets that don't count.

    A listing is trusted if it has just a manifest's files, or if that manifest was there both
    before and after it.
    """
    before: dict[str, bytes | None] = {}
    last_error = None
    afresh = os.fspath(paths) if isinstance(paths, os.PathLike) else paths  # With nothing listed.
    for attempt in chain([paths], repeat(afresh)):
        try:
            files, found_format = find_files(attempt, format, options)
        except MissingFileError as error:  # A commit may have moved a file that was just listed.
            if str(error) == last_error or not PARQUET_FILE.search(str(error)):
                raise
            last_error = str(error)
            continue
        picked: dict[tuple[Any, str], set[str]] = defaultdict(set)
        for file in files:
            folder, _, name = file.location.rpartition("/")
            if PARQUET_FILE.fullmatch(name):
                picked[file.fs, folder].add(name)
        datasets = [(Contents.of(*place), names) for place, names in picked.items()]
        if all(
            (x.manifest and names == x.manifest.listed) or before.get(x.folder, b"") == x.stored
            for x, names in datasets
        ):
            break
        before = {x.folder: x.stored for x, _ in datasets}
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    named = {os.path.basename(path) for path in given}
    dropped = {f"{x.folder}/{name}" for x, names in datasets for name in _void(x, names, named)}
    if not (counted := [_keeping(file) for file in files if file.location not in dropped]):
        folder = files[0].path.rpartition("/")[0]
        raise MissingFileError(
            f"{folder} holds only what an unfinished write left. Write it again."
        )
    return counted, found_format


def _void(contents: Contents, picked: set[str], named: set[str]) -> set[str]:
    """Return the picked files that don't count. Raise if nothing is sure to take their place."""
    listed = contents.manifest.listed if contents.manifest else frozenset()
    void = {x for x in picked - listed if contents.is_leftover(x) or x not in contents.names}
    if void & named and not listed <= picked:
        raise InputError(
            f"{printable(contents.folder)}/{min(void & named)} isn't in the current version of "
            "its dataset. Pass the dataset's folder."
        )
    return void


def _keeping(file: File) -> File:
    folder, _, name = file.location.rpartition("/")
    is_own = PARQUET_FILE.fullmatch(name)
    return replace(file, kept_at=f"{folder}/{kept_name(name)}") if is_own else file
