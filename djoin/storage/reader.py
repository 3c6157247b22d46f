"""The entry point for reading: open a path or a table as the ``Source`` that fits its format."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from djoin.errors import InputError
from djoin.locations import Path, printable
from djoin.messages import Message, Option, Phrase
from djoin.runtime.resources import current_resources
from djoin.storage.dataset.globs import find_committed_files
from djoin.storage.folder_keys import FilesInFolders
from djoin.storage.opening import table_at
from djoin.storage.parquet.source import ParquetSource
from djoin.storage.paths.files import BINARY_FORMATS
from djoin.storage.paths.listing import find_files
from djoin.storage.paths.walk import LocatedPath
from djoin.storage.record_batches import BatchFiles
from djoin.storage.source import Source, require_distinct
from djoin.storage.tables.source import BucketedSource, source_of
from djoin.storage.text.csv.delimited import open_delimited
from djoin.storage.text.jsonl.json_lines import open_json_lines
from djoin.storage.text.options import TextOptions


def open_source(
    path: Any,
    format: str | None = None,
    columns: Sequence[Any] | None = None,
    options: TextOptions | None = None,
    storage_options: Mapping[str, Any] | None = None,
    version: int | None = None,
) -> Source:
    """Open files, folders, globs, URLs or a table, reading only footers or first blocks.

    The arguments are those of ``djoin.read``.
    """
    require_distinct(columns or (), Option("columns"))
    options = options or TextOptions()
    path = LocatedPath(path, storage_options) if isinstance(path, str | os.PathLike) else path
    if format in (None, "parquet") and (table := table_at(path, storage_options)):
        snapshot = table(version)
        _require_no_text_options(snapshot.name, "parquet", options)
        source = source_of(snapshot, columns)
        paths: Sequence[Path] = [snapshot.name]
    elif version is not None:
        raise InputError(Message(Phrase("{} is for Delta and Iceberg tables.", Option("version"))))
    else:
        source = _open_files(path, format, columns, options, storage_options)
        paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not isinstance(source, BucketedSource):  # A join cuts that, if it doesn't use the layout.
        source = source.cut(current_resources())
    source.name = name_for(paths)
    return source


def name_for(paths: Sequence[Path]) -> str:
    """Return what a plan calls the files at some paths."""
    name = printable(os.fspath(paths[0])).rstrip("/").rpartition("/")[2]
    return f"{name} and {len(paths) - 1:,} more" if len(paths) > 1 else name


def _open_files(
    path: Path | Sequence[Path],
    format: str | None,
    columns: Sequence[Any] | None,
    options: TextOptions,
    storage_options: Mapping[str, Any] | None,
) -> Source:
    files, format = find_committed_files(path, format, storage_options)
    if format == "jsonl":
        return open_json_lines(files, columns, options)
    if format not in BINARY_FORMATS:
        # Beside a given thousands mark, the decimal mark isn't left to be guessed.
        decimal = options.decimal or (options.thousands and ".")
        return open_delimited(files, format, columns, replace(options, decimal=decimal))
    source: FilesInFolders
    if format != "parquet":
        source = BatchFiles(files, format, columns)
    else:
        source = ParquetSource(files, columns)
    _require_no_text_options(files[0].path, format, options, source.folder_labels)
    return source.declaring(options)


def format_of(path: Path, format: str | None) -> str:
    """Return the format in which ``open_source`` would read the path."""
    return format or ("parquet" if table_at(path, None) else find_files(path, None, None)[1])


def _require_no_text_options(
    path: str, format: str, options: TextOptions, folder_labels: Sequence[str] = ()
) -> None:
    """Raise for any option, except for the types of the columns that folders give."""
    given = [*options.given(), "date_format"] if options.date_format else [*options.given()]
    for name in ("dtype", "date_format"):
        by_label = getattr(options, name)
        if name in given and isinstance(by_label, Mapping) and {*by_label} <= {*folder_labels}:
            given.remove(name)
    if given:
        cause = Phrase(
            "{} is {}, which carries its own names and types. {} is for text files.",
            path,
            BINARY_FORMATS[format],
            Option(given[0]),
        )
        raise InputError(Message(cause))
