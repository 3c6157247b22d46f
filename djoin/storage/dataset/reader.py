"""Check a dataset's folder against its manifest, and give exactly the files that it lists."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from djoin.errors import InputError, MissingFileError
from djoin.locations import is_local, printable, reporting
from djoin.messages import Message, Phrase, Python, Shell
from djoin.storage.dataset.manifest import (
    PART_KEY,
    FileEntry,
    Manifest,
    parse_manifest,
    stored_manifest,
)
from djoin.storage.dataset.names import (
    MANIFEST_NAME,
    PARQUET_FILE,
    TEMPORARY_FILE,
    kept_name,
    marker_names,
)
from djoin.storage.parquet.footers import footer_of
from djoin.storage.paths.files import FILE_ENDINGS, File, file_at
from djoin.storage.paths.remote import in_parallel
from djoin.storage.paths.walk import Walker, is_hidden
from djoin.storage.tables.snapshot import DataFile, FileId, Snapshot

T = TypeVar("T")


@dataclass(frozen=True)
class Contents:
    """A folder as it was read: its manifest and that file's bytes, and then its files' names."""

    fs: Any
    folder: str
    stored: bytes | None
    manifest: Manifest | None
    names: set[str]
    listing_seconds: float

    @staticmethod
    def of(fs: Any, folder: str) -> Contents:
        stored = stored_manifest(fs, folder)
        manifest = None if stored is None else parse_manifest(stored, folder)
        start, names = time.monotonic(), names_in(fs, folder)
        return Contents(fs, folder, stored, manifest, names, time.monotonic() - start)

    @cached_property
    def unlisted(self) -> set[str]:
        """The names that the manifest doesn't list."""
        return self.names - self.manifest.listed if self.manifest else self.names

    @cached_property
    def temporary(self) -> set[str]:
        """The names of leases, markers and staged files."""
        return set(filter(TEMPORARY_FILE.fullmatch, self.unlisted))

    def is_leftover(self, name: str) -> bool:
        """Return whether a name is a data file that was never committed, or has been replaced."""
        match, manifest = PARQUET_FILE.fullmatch(name), self.manifest
        if match is None or (manifest and name in manifest.listed):
            return False
        is_replaced = manifest is not None and name in manifest.replaced
        return is_replaced or not self.names.isdisjoint(marker_names(match["write_id"]))

    def require_no_foreign_parquet(self) -> None:
        """Raise if the folder has a Parquet file that is neither listed, hidden nor a leftover."""
        for name in sorted(self.unlisted):
            is_parquet = name.lower().endswith(FILE_ENDINGS["parquet"])
            if is_parquet and not (is_hidden(name) or self.is_leftover(name)):
                cause = (
                    f"{printable(self.folder)}/{name} isn't part of a dataset that djoin wrote in "
                    "that folder."
                )
                ways = Python("djoin.write(..., append=True)"), Shell("djoin write --append")
                move = (Phrase("move it away ({} adds rows)", way) for way in ways)
                raise InputError(Message(cause, "choose another folder", *move))

    def file_of(self, entry: FileEntry) -> File:
        """Return a listed file, which a later commit may have moved. Raise if it is missing."""
        kept_at = f"{self.folder}/{kept_name(entry.name)}"
        with suppress(MissingFileError):
            return replace(file_at(self.fs, f"{self.folder}/{entry.name}"), kept_at=kept_at)
        with suppress(MissingFileError):
            self.fs.invalidate_cache()
            return file_at(self.fs, kept_at)
        raise MissingFileError(
            f"{printable(self.folder)}/{entry.name} is in {MANIFEST_NAME} but is missing. "
            "Restore it, or write the dataset again."
        )

    def snapshot(self) -> Snapshot:
        """Return the manifest's files. Raise if one is missing, changed or foreign."""
        manifest, name = self.manifest, printable(self.folder)
        if manifest is None:
            raise MissingFileError(f"{name} has no {MANIFEST_NAME}, so djoin didn't write it.")
        self.require_no_foreign_parquet()

        def verified(entry: FileEntry) -> DataFile:
            _verify_file(file := self.file_of(entry), entry)
            return DataFile(FileId(entry.name), file, entry.bucket)

        files = in_parallel(verified, manifest.files, self.fs)
        return Snapshot(name, files, manifest.schema, manifest.bucketing())


def from_one_version(fs: Any, folder: str, use: Callable[[Contents], T]) -> T:
    """Apply a function to a folder's contents, and raise only what it raises twice in a row.

    A commit that falls between reading the manifest and reading the files looks like damage.
    """
    last = None
    while True:
        try:
            return use(Contents.of(fs, folder))
        except InputError as error:
            if str(error) == last:
                raise
            last = str(error)


def names_in(fs: Any, folder: str) -> set[str]:
    """Return the relative path of each file below the folder, but for those in hidden folders."""
    fs.invalidate_cache()
    try:
        top = Walker(fs).contents(folder)
    except MissingFileError:
        return set()
    names = {*top.files, *top.unusable}
    for name in top.folders:
        if is_local(fs) and os.path.islink(f"{folder}/{name}"):
            names.add(name)
        elif not is_hidden(f"{name}/file"):
            with reporting("list", folder):
                names.update(x.removeprefix(f"{folder}/") for x in fs.find(f"{folder}/{name}"))
    return names


def _verify_file(file: File, entry: FileEntry) -> None:
    """Raise unless the file has the size, the rows and the name that it was written with."""
    if file.size != entry.size:
        found = f"has {file.size:,} bytes, not {entry.size:,}"
    else:
        metadata = footer_of(file).metadata
        written_as = (metadata.metadata or {}).get(PART_KEY, b"").decode(errors="replace")
        if (written_as, metadata.num_rows) == (entry.name, entry.rows):
            return
        found = f"was written as {written_as or 'another file'}"
    raise InputError(
        f"{file.path} isn't the file that {MANIFEST_NAME} lists: it {found}. Restore it, or "
        "write the dataset again."
    )
