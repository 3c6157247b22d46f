"""Find the table that a path or another library's object stands for."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from djoin.errors import InputError
from djoin.locations import has_query, is_http, is_object_store, printable, reporting
from djoin.messages import Message, Option, Phrase, Python
from djoin.storage.dataset.manifest import stored_manifest
from djoin.storage.dataset.names import MANIFEST_NAME
from djoin.storage.dataset.reader import Contents, from_one_version
from djoin.storage.dataset.writer import DatasetTransaction
from djoin.storage.paths.walk import LocatedPath, is_folder
from djoin.storage.tables.formats import DELTA, ICEBERG, kind_of_object, needing_extra, table_in
from djoin.storage.tables.snapshot import Snapshot
from djoin.storage.tables.transaction import Transaction

_METADATA_FILE = re.compile(r"[^*]*\.metadata\.json(\.gz)?")
_METADATA_ENDINGS = (".metadata.json", ".gz.metadata.json", ".metadata.json.gz")


def table_at(given: Any, options: Any) -> Callable[[int | None], Snapshot] | None:
    """If this is one table, return the function that gives a version of it, or the latest."""
    if kind := kind_of_object(given):
        return partial(_delta if kind == DELTA else _iceberg, given, options)
    if not isinstance(given, str | os.PathLike):
        return None
    located = LocatedPath.of(given, options)
    given, fs, location, walker = located.given, located.fs, located.location, located.walker
    if _METADATA_FILE.fullmatch(location):
        return partial(_iceberg, given, options)
    may_be_table = False
    # One may have the right to read an object, but not to list what lies under its name.
    with reporting("read", os.fspath(given)), suppress(PermissionError):
        may_be_table = not has_query(location) and is_folder(fs, location)
    may_be_dataset = may_be_table
    if may_be_table and is_object_store(fs):  # One listing answers all of the questions below.
        may_be_dataset = MANIFEST_NAME in walker.contents(location).files
    if may_be_dataset and stored_manifest(fs, location) is not None:
        return partial(_dataset, fs, location)
    kind = table_in(walker, location) if may_be_table and not is_http(location) else None
    if kind == ICEBERG and (metadata := _hinted_metadata(fs, location)):
        return partial(_iceberg, fs.unstrip_protocol(metadata), options)
    return partial(_delta, given, options) if kind == DELTA else None


def _dataset(fs: Any, folder: str, version: int | None) -> Snapshot:
    if version is not None:
        cause = "{} is for Delta and Iceberg tables. {} keeps no earlier versions."
        raise InputError(Message(Phrase(cause, Option("version"), printable(folder))))
    return from_one_version(fs, folder, Contents.snapshot)


def _delta(given: Any, options: Any, version: int | None) -> Snapshot:
    with needing_extra("delta", "A Delta table"):
        from djoin.storage.tables import delta
    return delta.snapshot_of(given, options, version)


def _iceberg(given: Any, options: Any, version: int | None) -> Snapshot:
    with needing_extra("iceberg", "An Iceberg table"):
        from djoin.storage.tables import iceberg
    return iceberg.opened(given, options).snapshot(version)


def _hinted_metadata(fs: Any, folder: str) -> str | None:
    """Return the metadata file that an Iceberg table's version hint leads to, if it has one."""
    hint = f"{folder}/metadata/version-hint.text"
    with reporting("read", hint):
        if not fs.exists(hint):
            return None
        text = fs.cat_file(hint).decode().strip()
        if text.endswith(_METADATA_ENDINGS):
            return f"{folder}/metadata/{text}"

        def numbered(number: int) -> str | None:
            paths = (f"{folder}/metadata/v{number}{ending}" for ending in _METADATA_ENDINGS)
            return next(filter(fs.exists, paths), None)

        if not (text.isdecimal() and numbered(number := int(text))):
            return f"{folder}/metadata/{text}.metadata.json"
        while numbered(number + 1):  # The hint is written after the commit, so it may be behind.
            number += 1
        return numbered(number)


def transaction_on(
    target: Any, options: Any, *, overwrite: bool, append: bool, batch: str | None = None
) -> Transaction:
    """Start a write to the dataset at a path, or to a table of pyiceberg's."""
    replace, add = Option("overwrite", True), Option("append", True)
    if overwrite and append:
        raise InputError(Message(Phrase("Pass {} or {}, not both.", replace, add)))
    if kind_of_object(target) == ICEBERG:
        from djoin.storage.tables.iceberg_transaction import IcebergTransaction

        if not (overwrite or append):
            cause = "The Iceberg table already exists."
            remedies = Phrase("pass {} to replace its rows", replace), Phrase("pass {} to add", add)
            raise InputError(Message(cause, *remedies))
        return IcebergTransaction(target, options, overwrite, batch)
    if not isinstance(target, str | os.PathLike):
        raise InputError(
            f"djoin writes to a folder or a table of pyiceberg's, not a {type(target).__name__}."
        )
    if _METADATA_FILE.fullmatch(os.fspath(target)):
        cause = f"{printable(target)} is one version of an Iceberg table, which can't change."
        raise InputError(
            Message(cause, Phrase("pass the table from {}'s catalog", Python("pyiceberg")))
        )
    return DatasetTransaction(target, options, overwrite=overwrite, append=append, batch=batch)
