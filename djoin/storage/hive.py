"""Columns that are stored as ``key=value`` folder names."""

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
    """Their schema, and each file's values. A column is text unless all are plain integers."""
    found = [
        {
            unquote(k): unquote(v)
            for k, is_pair, v in (f.partition("=") for f in file.folders)
            if is_pair
        }
        for file in files
    ]
    for file, values in zip(files, found, strict=True):
        if values.keys() != found[0].keys():
            raise InputError(
                f"{file.path} and {files[0].path} lie under different key=value folders. "
                "Read them separately."
            )
    whole = {
        name: all(v[name] == _NULL or _INTEGER.fullmatch(v[name]) for v in found)
        for name in found[0]
    }
    schema = pa.schema({name: pa.int64() if whole[name] else pa.large_string() for name in whole})
    return schema, [
        {k: None if v == _NULL else int(v) if whole[k] else v for k, v in values.items()}
        for values in found
    ]
