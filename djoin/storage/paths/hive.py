"""Hive-style partitioning: columns whose values are stored as ``key=value`` folder names."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, TypeAlias
from urllib.parse import unquote

import pyarrow as pa

from djoin.errors import InputError
from djoin.storage.paths.files import File
from djoin.storage.paths.walk import HIVE_NULL

Folders: TypeAlias = tuple[str, ...]  # The names of nested folders, outermost first.

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def folder_columns(files: Sequence[File]) -> tuple[pa.Schema, list[dict[str, Any]]]:
    """Return the schema of the columns that the files' folders give, and each file's values.

    A column is text unless all of its values are plain integers or null.
    """
    per_file = [pairs_in(file.folders) for file in files]
    for file, values in zip(files, per_file, strict=True):
        if values.keys() != per_file[0].keys():
            raise InputError(
                f"{file.path} and {files[0].path} lie under different key=value folders. "
                "Read them separately."
            )
    is_integer = {
        name: all(v[name] == HIVE_NULL or _INTEGER.fullmatch(v[name]) for v in per_file)
        for name in per_file[0]
    }
    schema = pa.schema(
        {name: pa.int64() if is_integer[name] else pa.large_string() for name in is_integer}
    )
    return schema, [
        {k: None if v == HIVE_NULL else int(v) if is_integer[k] else v for k, v in values.items()}
        for values in per_file
    ]


def pairs_in(folders: Iterable[str]) -> dict[str, str]:
    """Return the key and the value of each ``key=value`` name among some folders' names."""
    parts = (name.partition("=") for name in folders)
    return {_decoded(key): _decoded(value) for key, is_pair, value in parts if is_pair and key}


def folders_in_list(files: Sequence[tuple[Folders, Folders]]) -> list[Folders]:
    """Return the folders that give columns to each file that a list of paths led to.

    A file comes as the folders that its path spelled out, and those that were found below them.
    The table is taken to start in the lowest folder that all the paths share and that isn't
    ``key=value`` itself. A key that is spelled out counts if every file has it.

    >>> folders_in_list([(("run=7", "t", "y=1"), ("m=1",)), (("run=7", "t", "y=1", "m=2"), ())])
    [('y=1', 'm=1'), ('y=1', 'm=2')]
    """
    levels = zip(*(spelled for spelled, _ in files), strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    while shared and "=" in shared[-1]:
        shared.pop()
    in_table = [(spelled[len(shared) :], found) for spelled, found in files]
    keys = set.intersection(*(set(pairs_in(spelled + found)) for spelled, found in in_table))
    return [
        (*(name for name in spelled if pairs_in([name]).keys() & keys), *found)
        for spelled, found in in_table
    ]


def _decoded(text: str) -> str:
    """Undo percent-encoding, unless it isn't UTF-8's: two such values could become one."""
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text
