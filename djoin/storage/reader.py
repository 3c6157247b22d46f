"""Open a path as the source of its format."""

from collections.abc import Mapping, Sequence
from typing import Any

from djoin.errors import InputError
from djoin.storage.delimited import DelimitedSource
from djoin.storage.dialect import TextOptions
from djoin.storage.files import Path, find_files
from djoin.storage.parquet import ParquetSource
from djoin.storage.source import Source, require_distinct


def open_source(
    path: Path | Sequence[Path],
    format: str | None = None,
    columns: Sequence[Any] | None = None,
    options: TextOptions | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    options = options or TextOptions()
    require_distinct(columns or (), "columns=")
    files, format = find_files(path, format, storage_options)
    if format != "parquet":
        return DelimitedSource(files, format, columns, options)
    if options != TextOptions():
        raise InputError(
            f"{files[0].path} is Parquet, which carries its own names and types. "
            "sep, encoding, header, names, decimal and dtype are for text files."
        )
    return ParquetSource(files, columns)
