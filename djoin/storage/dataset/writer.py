"""Change a dataset so that a reader sees all of the old one or all of the new.

A write has a random id, which is in the name of each file that it makes. Its steps are:

1. Take a lease, which keeps other writers from removing its files.
2. Stage one file for each bucket, in tasks.
3. Create a marker file, and rename the staged files. The marker tells djoin to ignore this write's
   files unless the manifest lists them, and makes other programs raise.
4. Apply the change to the current manifest, and replace that. This is the commit. If another
   writer was quicker, do this step again.
5. Move the replaced files aside, delete those of dead writes, and then the marker and the lease.

Nothing is moved or deleted before the commit, so the destination may be one of the inputs. This
module works out the new manifest, and ``publication`` takes steps 3 to 5.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import pyarrow as pa

from djoin.errors import InputError, MissingFileError
from djoin.locations import (
    Path,
    has_exclusive_create,
    locate_destination,
    printable,
)
from djoin.messages import Message, Option, Phrase, Setting
from djoin.settings import seconds_setting, setting
from djoin.storage.arrow_tables import unified_schema
from djoin.storage.dataset.commit import (
    require_atomic_step,
)
from djoin.storage.dataset.leases import lease_name
from djoin.storage.dataset.manifest import PART_KEY, FileEntry, Manifest, without_files
from djoin.storage.dataset.publication import Publication
from djoin.storage.dataset.reader import Contents, from_one_version
from djoin.storage.dataset.staging import BucketStager, StagedFile
from djoin.storage.parquet.footers import footer_of
from djoin.storage.paths.walk import Walker, is_folder, is_hidden
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.formats import require_no_table
from djoin.storage.tables.snapshot import Bucketing, Snapshot
from djoin.storage.tables.transaction import BatchRecord, Change, Transaction, Version

_OVERWRITE, _APPEND = Option("overwrite", True), Option("append", True)
_REMEMBERED_WRITES = 1000


class DatasetTransaction(Transaction):
    """A write to the dataset in a folder.

    Creating this object checks that the folder is free, or holds a dataset that may be changed.
    ``append`` is for any write that keeps rows.
    """

    _snapshot: Snapshot | None

    def __init__(
        self,
        path: Path,
        storage_options: Any,
        *,
        overwrite: bool = False,
        append: bool = False,
        batch: str | None = None,
    ) -> None:
        super().__init__(overwrite or not append, batch)
        self._fs, self._folder = locate_destination(path, storage_options)
        self.name = printable(self._folder)
        if self._fs.isfile(self._folder) and not is_folder(self._fs, self._folder):
            raise InputError(
                f"{self.name} is a file, but a dataset is a folder. Choose another name."
            )
        self._keep_seconds, self._is_alone = _keep_seconds(), setting("single-writer") is True
        if not self._is_alone:
            require_atomic_step(self._fs, self._folder)
        from_one_version(self._fs, self._folder, partial(self._start, overwrite or append))

    def _start(self, may_exist: bool, contents: Contents) -> None:
        manifest = contents.manifest
        has_data = any(not (is_hidden(x) or contents.is_leftover(x)) for x in contents.unlisted)
        if has_data and manifest is None:
            require_no_table(Walker(self._fs), [self._folder], is_write=True)
        if (manifest or has_data) and not may_exist:
            raise InputError(
                Message(
                    f"{self.name} already exists.",
                    Phrase("pass {} to replace its dataset", _OVERWRITE),
                    Phrase("pass {} to add to it", _APPEND),
                )
            )
        contents.require_no_foreign_parquet()
        self._contents = contents
        self.drops_buckets = bool(self._overwrite and manifest and manifest.partitioner)
        self._snapshot, self.schema, self.bucketing = None, None, None
        if manifest and not self._overwrite:
            for entry in manifest.files:  # Only a write that reads the files opens them all.
                if entry.name not in contents.names:
                    contents.file_of(entry)
            self.schema, self.bucketing = self._schema_of(contents), manifest.bucketing()
            if self._batch is not None:
                self._rerun(manifest.version)

    def _schema_of(self, contents: Contents) -> TableSchema:
        assert contents.manifest is not None
        schema = contents.manifest.schema
        if schema is None:
            schema = footer_of(contents.file_of(contents.manifest.files[0])).schema
            noted = {
                key: value for key, value in (schema.metadata or {}).items() if key != PART_KEY
            }
            schema = schema.with_metadata(noted)
        return TableSchema(self.name, schema, frozenset(contents.manifest.added))

    def snapshot(self) -> Snapshot:
        try:
            self._snapshot = self._snapshot or self._contents.snapshot()
        except MissingFileError as error:
            if self._current() != self._base():
                raise self._conflict() from error
            raise
        return self._snapshot

    def _stager_for(
        self, columns: pa.Schema, bucketing: Bucketing | None, is_lazy: bool
    ) -> BucketStager:
        self._columns, self._layout = columns, without_files(bucketing)
        lease = lease_name(self.write_id)
        self._stager = BucketStager(
            self._fs, self._folder, self.write_id, schema=self.schema, lease=lease, is_lazy=is_lazy
        )
        self._publication = Publication(self._stager, self._is_alone)
        return self._stager

    def _base(self) -> Version:
        return self._version(self._contents.manifest)

    def _current(self) -> Version:
        return self._version(Contents.of(self._fs, self._folder).manifest)

    def _version(self, manifest: Manifest | None) -> Version:
        # Where there was no dataset, an append can join one that has the layout that it chose.
        return (manifest or self._layout).version

    def _begin(self) -> None:
        self._stager.take_lease()

    def _commit(self, change: Change) -> None:
        is_idle = self.schema is not None and not (change.staged or change.replaced or self._batch)
        if self.schema is None:
            change = replace(change, staged=self._unified(change.staged))
        plan = partial(self._next_manifest, Change([]) if is_idle else change)
        self._publication.run(plan, self._contents, is_idle)

    def _unified(self, staged: Sequence[StagedFile]) -> Sequence[StagedFile]:
        """Give a new dataset's files one schema, since object columns may give each its own."""
        shared = unified_schema([file.columns for file in staged]) if staged else None
        if all(file.schema == shared for file in staged):
            return staged
        restage = dask.delayed(partial(self._stager.restage, shared))
        tasks = [restage(dask.delayed(file, traverse=False)) for file in staged]
        # A lazy write commits in a task, which can't wait for others.
        return list(dask.compute(*tasks, scheduler="sync" if self._stager.is_lazy else None))

    def _next_manifest(
        self, change: Change, contents: Contents
    ) -> tuple[Contents, Manifest, Sequence[StagedFile]]:
        """Return the manifest with the change applied, and the staged files that it lists.

        That is the current one if this write has committed, as when its last task runs twice.
        """
        current = contents.manifest or self._layout
        if self._has_committed(current):
            return contents, current, []
        removed = {file.name for file in self._removed(change, current.version)}
        staying, staged = [x for x in current.files if x.name not in removed], list(change.staged)
        stored = self._schema_of(contents) if contents.manifest and not self._overwrite else None
        schema = self._next_schema(contents.manifest, stored, staged)
        if not staying and not staged:  # An empty dataset needs a file for its columns.
            staged = [self._stager.save_empty(schema.arrow)]
        files = [*staying, *(file.entry for file in staged)]
        batches = {} if self._overwrite else dict(current.batches)
        if self._batch is not None:
            batches[self._batch] = BatchRecord(self.write_id, len(change.staged))
        is_same = stored is not None and stored.arrow == schema.arrow
        is_uniform = all(file.schema == schema.arrow for file in staged) and (
            not staying or (is_same and self._all_have(schema.arrow, staying, contents))
        )
        # Other programs take the columns and their types from the first file by name.
        columns_file = None if is_uniform else current.columns_file
        if not (is_uniform or (is_same and columns_file in contents.names)):
            staged.append(self._stager.save_empty(schema.arrow, "columns"))
            columns_file = staged[-1].entry.name
        if current.columns_file and current.columns_file != columns_file:
            removed.add(current.columns_file)
        types = [str(schema.arrow.field(key).type) for key in self._layout.keys]
        now = time.time()
        kept = {**current.kept, **dict.fromkeys(sorted(removed), now)}
        manifest = replace(
            self._layout.with_types(types),
            files=files,
            writes=[*current.writes, self.write_id][-_REMEMBERED_WRITES:],
            replaced=sorted(removed | contents.names.intersection(current.replaced)),
            kept={name: at for name, at in kept.items() if max(0, now - at) < self._keep_seconds},
            schema=None if is_uniform and not schema.added else schema.arrow,
            added=sorted(schema.added),
            batches=batches,
            uniform=is_uniform,
            columns_file=columns_file,
            commit=current.commit + bool(current.commit or has_exclusive_create(self._fs)),
        )
        return contents, manifest, staged

    def _has_committed(self, current: Manifest) -> bool:
        """Return whether this write is in the manifest. Raise if that can no longer be told."""
        if self.write_id in current.writes or self.write_id in " ".join(current.listed):
            return True
        may_have_tried = self._stager.is_lazy or self._publication.has_begun
        known = (self._contents.manifest or self._layout).writes[-1:]
        is_forgotten = len(current.writes) >= _REMEMBERED_WRITES and {*known}.isdisjoint(
            current.writes
        )
        if may_have_tried and is_forgotten:
            raise InputError(
                f"{self.name} has had {_REMEMBERED_WRITES:,} commits since this write began, so "
                "djoin can't tell whether it is among them. If its rows are missing, write again."
            )
        return False

    def _all_have(self, schema: pa.Schema, files: Sequence[FileEntry], contents: Contents) -> bool:
        """Return whether stored files are known to have the dataset's schema, which is given."""
        assert contents.manifest is not None
        if contents.manifest.schema is None or contents.manifest.uniform:
            return True
        has_opened = self._snapshot is not None  # An append mustn't pay for each stored file.
        return has_opened and all(footer_of(contents.file_of(x)).schema == schema for x in files)

    def _next_schema(
        self, current: Manifest | None, schema: TableSchema | None, staged: Sequence[StagedFile]
    ) -> TableSchema:
        if schema is None:
            return TableSchema(self.name, staged[0].schema if staged else self._columns)
        try:
            for file in staged:
                schema.require_first_columns(file.schema.names)
                schema = schema.merged(file.schema)
        except InputError as error:
            if current == self._contents.manifest:
                raise
            raise self._conflict() from error
        return schema

    def _end(self) -> None:
        self._publication.end()


def _keep_seconds() -> float:
    with suppress(ValueError, KeyError, TypeError, IndexError, AttributeError):
        if (seconds := seconds_setting("keep-replaced")) >= 0:
            return seconds
    name, given = Setting("keep-replaced"), repr(setting("keep-replaced"))
    raise InputError(Message(Phrase("{} must be a duration such as '1h', not {}.", name, given)))
