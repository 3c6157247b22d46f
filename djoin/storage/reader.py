"""The entry point for reading: open a path as the ``Source`` that fits its format."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from djoin.errors import InputError, MissingFileError
from djoin.locations import Path, has_query, locate, printable, reporting
from djoin.messages import Message, Option, Phrase
from djoin.runtime.resources import current_resources
from djoin.storage.dataset.manifest import read_manifest
from djoin.storage.dataset.reader import BucketedSource, open_dataset, without_leftovers
from djoin.storage.listing import find_files
from djoin.storage.parquet.source import ParquetSource
from djoin.storage.source import Source, require_distinct
from djoin.storage.text.delimited import open_delimited
from djoin.storage.text.json_lines import open_json_lines
from djoin.storage.text.options import TextOptions
from djoin.storage.walk import is_folder


def open_source(
    path: Path | Sequence[Path],
    format: str | None = None,
    columns: Sequence[Any] | None = None,
    options: TextOptions | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Open files, folders, globs or URLs, reading only their footers or first blocks.

    A folder with a manifest is read as a dataset. The arguments are those of ``djoin.read``.
    """
    source = _open(path, format, columns, options or TextOptions(), storage_options)
    if not isinstance(source, BucketedSource):  # A join cuts that, if it doesn't use the layout.
        source = source.cut(current_resources())
    first, *rest = [path] if isinstance(path, str | os.PathLike) else path
    name = printable(os.fspath(first)).rstrip("/").rpartition("/")[2]
    source.name = f"{name} and {len(rest):,} more" if rest else name
    return source


def _open(
    path: Path | Sequence[Path],
    format: str | None,
    columns: Sequence[Any] | None,
    options: TextOptions,
    storage_options: Mapping[str, Any] | None,
) -> Source:
    require_distinct(columns or (), Option("columns"))
    if format in (None, "parquet") and (dataset := _dataset_at(path, storage_options)):
        _require_no_text_options(printable(dataset[1]), options)
        return open_dataset(*dataset, columns)
    files, format = find_files(path, format, storage_options)
    if format == "jsonl":
        return open_json_lines(files, columns, options)
    if format != "parquet":
        return open_delimited(files, format, columns, options)
    _require_no_text_options(files[0].path, options)
    if not (finished := without_leftovers(files)):
        folder = files[0].path.rpartition("/")[0]
        raise MissingFileError(
            f"{folder} holds only what an unfinished write left. Write it again."
        )
    return ParquetSource(finished, columns)


def format_of(path: Path, format: str | None) -> str:
    """Return the format in which ``open_source`` would read the path."""
    return format or ("parquet" if _dataset_at(path, None) else find_files(path, None, None)[1])


def _dataset_at(path: Path | Sequence[Path], storage_options: Any) -> tuple[Any, str, Any] | None:
    """Return the file system, folder and manifest if the path is one dataset, or else None."""
    if not isinstance(path, str | os.PathLike):
        return None
    fs, folder = locate(path, storage_options)
    may_be_dataset = False
    # One may have the right to read an object, but not to list what lies under its name.
    with reporting("read", os.fspath(path)), suppress(PermissionError):
        may_be_dataset = not has_query(folder) and is_folder(fs, folder)
    manifest = read_manifest(fs, folder) if may_be_dataset else None
    return (fs, folder, manifest) if manifest else None


def _require_no_text_options(path: str, options: TextOptions) -> None:
    if given := options.given():
        cause = Phrase(
            "{} is Parquet, which carries its own names and types. {} is for text files.",
            path,
            Option(given[0]),
        )
        raise InputError(Message(cause))
