"""Check a dataset's folder against its manifest, and give exactly the files that it lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeVar

from djoin.errors import InputError, MissingFileError
from djoin.locations import is_local, printable, reporting
from djoin.messages import Message, Phrase, Python, Shell
from djoin.storage.dataset.manifest import (
    DATA_FILE,
    MANIFEST_NAME,
    PART_KEY,
    FileEntry,
    Manifest,
    marker_name,
    parse_manifest,
    stored_manifest,
)
from djoin.storage.files import FILE_ENDINGS, File, files_at, in_parallel
from djoin.storage.parquet.footers import footer_of
from djoin.storage.tables.snapshot import DataFile, FileId, Snapshot
from djoin.storage.walk import is_hidden

T = TypeVar("T")


@dataclass(frozen=True)
class Contents:
    """A folder as it was read: its manifest and that file's bytes, and then its files' names."""

    fs: Any
    folder: str
    stored: bytes | None
    manifest: Manifest | None
    names: set[str]

    @staticmethod
    def of(fs: Any, folder: str) -> Contents:
        stored = stored_manifest(fs, folder)
        manifest = None if stored is None else parse_manifest(stored, folder)
        return Contents(fs, folder, stored, manifest, names_in(fs, folder))

    def is_leftover(self, name: str) -> bool:
        """Return whether a name is a data file that was never committed, or has been replaced."""
        match, manifest = DATA_FILE.fullmatch(name), self.manifest
        if match is None or (manifest and name in manifest.listed):
            return False
        is_replaced = manifest is not None and name in manifest.replaced
        return is_replaced or marker_name(match["write_id"]) in self.names

    def require_no_foreign_parquet(self) -> None:
        """Raise if the folder has a Parquet file that is neither listed, hidden nor a leftover."""
        for name in sorted(self.names.difference(self.manifest.listed if self.manifest else ())):
            is_parquet = name.lower().endswith(FILE_ENDINGS["parquet"])
            if is_parquet and not (is_hidden(name) or self.is_leftover(name)):
                cause = (
                    f"{printable(self.folder)}/{name} isn't part of a dataset that djoin wrote in "
                    "that folder."
                )
                ways = Python("djoin.write(..., append=True)"), Shell("djoin write --append")
                move = (Phrase("move it away ({} adds rows)", way) for way in ways)
                raise InputError(Message(cause, "choose another folder", *move))

    def snapshot(self) -> Snapshot:
        """Return the manifest's files. Raise if one is missing, changed or foreign."""
        manifest, name = self.manifest, printable(self.folder)
        if manifest is None:
            raise MissingFileError(f"{name} has no {MANIFEST_NAME}, so djoin didn't write it.")
        for missing in sorted(manifest.listed - self.names):
            raise MissingFileError(
                f"{name}/{missing} is in {MANIFEST_NAME} but is missing. "
                "Restore it, or write the dataset again."
            )
        self.require_no_foreign_parquet()
        found = files_at(self.fs, [f"{self.folder}/{entry.name}" for entry in manifest.files])
        pairs = list(zip(found, manifest.files, strict=True))
        in_parallel(lambda pair: _verify_file(*pair), pairs)
        files = [DataFile(FileId(entry.name), file, entry.bucket) for file, entry in pairs]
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
    """Return the path of every file below the folder, relative to it."""
    fs.invalidate_cache()
    with reporting("list", folder):
        if is_local(fs) and fs.isdir(folder):
            fs.ls(folder)  # It raises where ``find`` would call an unreadable folder empty.
        # An object store may mark the folder with an empty object of the same name.
        return {path.removeprefix(f"{folder}/") for path in fs.find(folder) if path != folder}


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


def without_leftovers(files: Sequence[File]) -> list[File]:
    """Drop the leftovers among files that a glob or a parent folder found inside datasets."""
    kept: list[File] = []
    for folder, group in groupby(files, lambda file: file.location.rpartition("/")[0]):
        named = {file: file.location.rpartition("/")[2] for file in group}
        if any(map(DATA_FILE.fullmatch, named.values())):
            contents = Contents.of(next(iter(named)).fs, folder)
            named = {file: name for file, name in named.items() if not contents.is_leftover(name)}
        kept += named
    return kept
