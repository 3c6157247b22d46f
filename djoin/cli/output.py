"""What ``-o`` means: standard output, one file or a dataset's folder. Storage does the writing."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import djoin
from djoin.errors import InputError
from djoin.locations import printable
from djoin.storage.dataset.writer import DatasetTransaction
from djoin.storage.export.single_file import SingleFile, stream_text
from djoin.storage.paths.files import without_compression

_TEXT_FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
# Whoever gives one of these means a file, and wouldn't want a folder of that name.
_UNSUPPORTED_ENDINGS = (".txt", ".json", ".xlsx", ".gz", ".zip", ".bz2", ".xz", ".zst", ".lz4")


def _to_standard_output(frame: Any, client: Any, spreadsheet: bool) -> None:
    # With ``python -u``, ``sys.stdout.buffer`` may write only part of what it is given.
    with open(sys.stdout.fileno(), "wb", closefd=False) as file:
        stream_text(frame, file, client, spreadsheet=spreadsheet)


def writer_for(
    path: str | None, *, overwrite: bool, spreadsheet: bool = False
) -> Callable[[Any, Any], None]:
    """Check the destination, and return the function that writes a frame there, given a client.

    The check comes first so that a mistake is reported before any input is read.
    """
    if path in (None, "-"):
        return partial(_to_standard_output, spreadsheet=spreadsheet)
    assert path is not None
    name = path.lower()
    format = next(
        (x for end, x in _TEXT_FORMATS.items() if without_compression(name).endswith(end)), None
    )
    if spreadsheet and format not in ("csv", "tsv"):
        raise click.UsageError("--spreadsheet is for CSV output.")
    if format is not None:
        file = SingleFile(path, overwrite=overwrite)
        return partial(file.write_text, format=format, spreadsheet=spreadsheet)
    if name.endswith(_UNSUPPORTED_ENDINGS):
        raise InputError(
            f"Can't write {printable(path)}: -o takes a .csv file, a .parquet file or a folder. It "
            "also takes .tsv and .jsonl, and those three compressed, such as .csv.gz."
        )
    if name.endswith(".parquet"):
        return SingleFile(path, overwrite=overwrite).write_parquet
    DatasetTransaction(path, None, overwrite=overwrite)
    return lambda frame, _client: djoin.write(frame, path, overwrite=overwrite)
