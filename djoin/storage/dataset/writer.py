"""Write a dataset so that a reader sees all of the old one or all of the new.

A write has a random id, which is in the name of each file that it makes. Its steps are:

1. Create a marker file, which tells readers to ignore this write's files unless the manifest
   lists them.
2. Stage one file for each bucket, in tasks.
3. Create markers for the writes that are being replaced, and rename the staged files.
4. Replace the manifest. This is the commit.
5. Delete the files that the manifest doesn't list, and then the markers.

Nothing is deleted before the commit, so the destination may be one of the inputs.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.locations import Path, locate_destination
from djoin.messages import Message, Option, Phrase
from djoin.storage.arrow_tables import table_of, unified_schema
from djoin.storage.dataset.manifest import (
    DATA_FILE,
    MANIFEST_NAME,
    TEMPORARY_FILE,
    Manifest,
    marker_name,
    read_manifest,
)
from djoin.storage.dataset.reader import (
    is_leftover,
    names_in,
    require_no_foreign_parquet,
    verified_files,
)
from djoin.storage.dataset.staging import BucketStager, StagedFile
from djoin.storage.files import in_parallel
from djoin.storage.parquet.footers import footer_of
from djoin.storage.walk import is_folder, is_hidden

_OVERWRITE, _APPEND = Option("overwrite", True), Option("append", True)

# Takes a bucket's number and its rows: one pandas frame, or any number of batches.
Stage = Callable[[int, Iterable[Any]], StagedFile | None]


class Destination:
    """The folder that a dataset is written to.

    Creating this object checks that the folder is free, or holds a dataset that may be changed.
    ``appends_to`` is the manifest of the dataset that the write adds to, if there is one.
    """

    def __init__(self, path: Path, storage_options: Any, overwrite: bool, append: bool) -> None:
        if overwrite and append:
            raise InputError(Message(Phrase("Pass {} or {}, not both.", _OVERWRITE, _APPEND)))
        self.fs, self.folder = locate_destination(path, storage_options)
        if self.fs.isfile(self.folder) and not is_folder(self.fs, self.folder):
            raise InputError(
                f"{self.folder} is a file, but a dataset is a folder. Choose another name."
            )
        self._old_manifest = read_manifest(self.fs, self.folder)
        self._old_names = names = names_in(self.fs, self.folder)
        has_data = any(not (is_hidden(name) or is_leftover(name, names, None)) for name in names)
        if (self._old_manifest or has_data) and not (overwrite or append):
            raise InputError(
                Message(
                    f"{self.folder} already exists.",
                    Phrase("pass {} to replace its dataset", _OVERWRITE),
                    Phrase("pass {} to add to it", _APPEND),
                )
            )
        require_no_foreign_parquet(self.folder, names, self._old_manifest)
        self.appends_to = self._old_manifest if append else None

    def write(
        self, meta: pd.DataFrame, layout: Manifest, tasks_of: Callable[[Stage], Sequence[Any]]
    ) -> None:
        """Compute a frame, and store each partition as the bucket of the same number.

        ``tasks_of`` gives a ``Delayed`` for each partition, which passes it to a function.
        ``layout`` is the new manifest without its files and key types, which are filled in here.
        """
        stager = BucketStager(self.fs, self.folder)
        schema = self._schema_to_keep(meta)
        self.fs.makedirs(self.folder, exist_ok=True)
        try:
            self._create_markers(stager, [stager.write_id])
            staged = _staged(stager, tasks_of(partial(stager.stage, meta, schema)))
            if not staged and not self.appends_to:  # An empty dataset needs a file for its columns.
                staged = [stager.save([table_of(meta)], bucket=0, schema=None)]
            if staged:
                types = [str(staged[0].schema.field(key).type) for key in layout.keys]
                kept = self.appends_to.files if self.appends_to else ()
                files = [*kept, *(file.entry for file in staged)]
                self._commit(stager, staged, replace(layout, types=types, files=files))
        finally:
            # Readers ignore whatever stays, and the next write removes it.
            with suppress(OSError, InputError):
                self._delete_leftovers(stager.write_id)

    def _schema_to_keep(self, meta: pd.DataFrame) -> pa.Schema | None:
        """For an append, check the frame's columns and return the stored schema."""
        if self.appends_to is None:
            return None
        schema = footer_of(verified_files(self.fs, self.folder, self.appends_to)[0]).schema
        if unshared := set(schema.names) ^ set(table_of(meta).column_names):
            raise InputError(
                f"Only one of {self.folder} and the rows to append has the column "
                f"{min(unshared)!r}."
            )
        return schema

    def _create_markers(self, stager: BucketStager, write_ids: Sequence[str]) -> None:
        for write_id in write_ids:
            with stager.create(f"{self.folder}/{marker_name(write_id)}"):
                pass

    def _commit(
        self, stager: BucketStager, staged: Sequence[StagedFile], manifest: Manifest
    ) -> None:
        """Rename the staged files and then the manifest, unless another write committed first."""
        with stager.create(stager.path("manifest")) as file:
            file.write(manifest.to_json())
        self.fs.invalidate_cache()
        if self._old_manifest and not self.appends_to:
            replaced = _write_ids(entry.name for entry in self._old_manifest.files)
            self._create_markers(stager, sorted(replaced))
        in_parallel(
            lambda entry: stager.rename(stager.path(entry.bucket), f"{self.folder}/{entry.name}"),
            [file.entry for file in staged],
        )
        if read_manifest(self.fs, self.folder) != self._old_manifest:
            raise InputError(f"Another write changed {self.folder} during this one. Write again.")
        stager.rename(stager.path("manifest"), f"{self.folder}/{MANIFEST_NAME}")

    def _delete_leftovers(self, write_id: str) -> None:
        """Delete the unlisted files of this write and, if it committed, of those before it."""
        manifest = read_manifest(self.fs, self.folder)
        listed = {entry.name for entry in manifest.files} if manifest else set()
        committed = write_id in _write_ids(listed)
        finished = {write_id} | (_write_ids(self._old_names) if committed else set())
        unlisted = names_in(self.fs, self.folder) - listed
        leftovers = [name for name in unlisted if _write_ids([name]) & finished]
        # Markers go last, since without its marker a leftover would look like data.
        for name in sorted(leftovers, key=lambda name: name.endswith(".pending")):
            with suppress(FileNotFoundError):
                self.fs.rm_file(f"{self.folder}/{name}")
        if not committed:  # A task that still runs may have staged a file while it had a marker.
            for name in names_in(self.fs, self.folder):
                if name.endswith(".staged") and write_id in _write_ids([name]):
                    with suppress(FileNotFoundError):
                        self.fs.rm_file(f"{self.folder}/{name}")


def _write_ids(names: Iterable[str]) -> set[str]:
    """Return the ids of the writes that made these files. A file that isn't djoin's has none."""
    matches = (DATA_FILE.fullmatch(name) or TEMPORARY_FILE.fullmatch(name) for name in names)
    return {match["write_id"] for match in matches if match}


def _staged(stager: BucketStager, tasks: Sequence[Any]) -> list[StagedFile]:
    """Run the tasks, and return the file of each partition that has rows, all in one schema."""
    staged = [file for file in dask.compute(*tasks) if file]
    if not staged:
        return []
    # Object columns get their types from their values, and other readers need one schema.
    shared = unified_schema([file.columns for file in staged])
    if all(file.schema == shared for file in staged):
        return staged
    restaged = [
        file if file.schema == shared else dask.delayed(stager.restage)(file.entry.bucket, shared)
        for file in staged
    ]
    return list(dask.compute(*restaged, traverse=False))
