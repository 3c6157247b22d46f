"""Hive-style partitioning: columns whose values are stored as ``key=value`` folder names."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from djoin.errors import InputError
from djoin.storage.files import File

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def folder_columns(files: Sequence[File]) -> tuple[pa.Schema, list[dict[str, Any]]]:
    """Return the schema of the columns that the files' folders give, and each file's values.

    A column is text unless all of its values are plain integers or null.
    """
    per_file = [
        {
            unquote(k): unquote(v)
            for k, is_pair, v in (f.partition("=") for f in file.folders)
            if is_pair
        }
        for file in files
    ]
    for file, values in zip(files, per_file, strict=True):
        if values.keys() != per_file[0].keys():
            raise InputError(
                f"{file.path} and {files[0].path} lie under different key=value folders. "
                "Read them separately."
            )
    is_integer = {
        name: all(v[name] == _NULL or _INTEGER.fullmatch(v[name]) for v in per_file)
        for name in per_file[0]
    }
    schema = pa.schema(
        {name: pa.int64() if is_integer[name] else pa.large_string() for name in is_integer}
    )
    return schema, [
        {k: None if v == _NULL else int(v) if is_integer[k] else v for k, v in values.items()}
        for values in per_file
    ]
