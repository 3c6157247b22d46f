"""What ``-o`` means: standard output, one file or a dataset's folder. Storage does the writing."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import djoin
from djoin.errors import InputError
from djoin.locations import printable
from djoin.storage.dataset.writer import DatasetTransaction
from djoin.storage.single_file import SingleFile, stream_csv

# Whoever gives one of these means a file, and wouldn't want a folder of that name.
_UNSUPPORTED_ENDINGS = (".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".gz", ".zip")


def writer_for(
    path: str | None, *, overwrite: bool, spreadsheet: bool
) -> Callable[[Any, Any], None]:
    """Check the destination, and return the function that writes a frame there, given a client.

    The check comes first so that a mistake is reported before any input is read.
    """
    if path is None:
        return lambda frame, client: stream_csv(
            frame, sys.stdout.buffer, client, spreadsheet=spreadsheet
        )
    name = path.lower()
    if name.endswith(_UNSUPPORTED_ENDINGS):
        raise InputError(
            f"Can't write {printable(path)}: -o takes a .csv file, a .parquet file or a folder."
        )
    if name.endswith(".csv"):
        return partial(SingleFile(path, overwrite=overwrite).write_csv, spreadsheet=spreadsheet)
    if name.endswith(".parquet"):
        return SingleFile(path, overwrite=overwrite).write_parquet
    DatasetTransaction(path, None, overwrite=overwrite)
    return lambda frame, _client: djoin.write(frame, path, overwrite=overwrite)
