"""Change a dataset so that a reader sees all of the old one or all of the new.

A write has a random id, which is in the name of each file that it makes. Its steps are:

1. Take a lease, which keeps other writers from removing its files.
2. Stage one file for each bucket, in tasks.
3. Create a marker file, which tells readers to ignore this write's files unless the manifest
   lists them, and rename the staged files.
4. Apply the change to the current manifest, and replace that. This is the commit. If another
   writer was quicker, do this step again.
5. Delete the files that were replaced and those of dead writes, and then the marker and the lease.

Nothing is deleted before the commit, so the destination may be one of the inputs.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import pyarrow as pa

from djoin.errors import InputError
from djoin.locations import Path, is_local, locate_destination, printable, reporting
from djoin.messages import Message, Option, Phrase
from djoin.storage.arrow_tables import unified_schema
from djoin.storage.dataset.commit import CLAIM_ENDING, replace_manifest
from djoin.storage.dataset.leases import lease_name, revoke_dead, with_leases
from djoin.storage.dataset.manifest import (
    DATA_FILE,
    PART_KEY,
    Manifest,
    marker_name,
    without_files,
    write_id_of,
)
from djoin.storage.dataset.reader import Contents, from_one_version, names_in
from djoin.storage.dataset.staging import BucketStager, StagedFile
from djoin.storage.files import file_at, in_parallel
from djoin.storage.parquet.footers import footer_of
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.formats import require_no_table
from djoin.storage.tables.snapshot import Bucketing, FileId, Snapshot
from djoin.storage.tables.transaction import BatchRecord, Change, Transaction, Version
from djoin.storage.walk import Walker, is_folder, is_hidden

_OVERWRITE, _APPEND = Option("overwrite", True), Option("append", True)
_REMEMBERED_WRITES = 100


class DatasetTransaction(Transaction):
    """A write to the dataset in a folder.

    Creating this object checks that the folder is free, or holds a dataset that may be changed.
    ``append`` is for any write that keeps rows.
    """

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
        self.name, self._is_in_doubt = printable(self._folder), False
        if self._fs.isfile(self._folder) and not is_folder(self._fs, self._folder):
            raise InputError(
                f"{self.name} is a file, but a dataset is a folder. Choose another name."
            )
        from_one_version(self._fs, self._folder, partial(self._start, overwrite or append))

    def _start(self, may_exist: bool, contents: Contents) -> None:
        manifest = contents.manifest
        has_data = any(not (is_hidden(x) or contents.is_leftover(x)) for x in contents.names)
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
            self._snapshot, self.schema = contents.snapshot(), self._schema_of(manifest)
            self.bucketing = manifest.bucketing()
            self._rerun(_version_of(manifest))

    def _schema_of(self, manifest: Manifest) -> TableSchema:
        schema = manifest.schema
        if schema is None:
            file = file_at(self._fs, f"{self._folder}/{manifest.files[0].name}")
            schema = footer_of(file).schema
            noted = {
                key: value for key, value in (schema.metadata or {}).items() if key != PART_KEY
            }
            schema = schema.with_metadata(noted)
        return TableSchema(self.name, schema, frozenset(manifest.added))

    def snapshot(self) -> Snapshot:
        return self._snapshot or self._contents.snapshot()

    def _stager_for(
        self, columns: pa.Schema, bucketing: Bucketing | None, is_lazy: bool
    ) -> BucketStager:
        self._columns, self._layout = columns, without_files(bucketing)
        lease = lease_name(self.write_id)
        self._stager = BucketStager(
            self._fs, self._folder, self.write_id, schema=self.schema, lease=lease, is_lazy=is_lazy
        )
        return self._stager

    def _base(self) -> Version:
        return self._version(self._contents.manifest)

    def _current(self) -> Version:
        return self._version(Contents.of(self._fs, self._folder).manifest)

    def _version(self, manifest: Manifest | None) -> Version:
        # Where there was no dataset, an append can join one that has the layout that it chose.
        return _version_of(manifest or self._layout)

    def _begin(self) -> None:
        self._stager.take_lease()

    def _commit(self, change: Change) -> None:
        if self.schema and not (change.staged or change.replaced or self._batch):
            return
        change = change if self.schema else replace(change, staged=self._unified(change.staged))
        started = set(map(write_id_of, self._contents.names))
        ended = started - revoke_dead(self._fs, self._folder, self.write_id)
        renamed: set[str] = set()
        while True:
            plan = partial(self._next_manifest, change)
            current, manifest, staged = from_one_version(self._fs, self._folder, plan)
            if manifest is current.manifest:
                return
            self._rename([file for file in staged if file.path not in renamed])
            renamed.update(file.path for file in staged)
            if not self._stager.has_lease():
                raise self._stager.out_of_reach()
            # A request that fails may still take effect later.
            self._is_in_doubt = not is_local(self._fs)
            is_done = replace_manifest(self._stager, current.stored, manifest.to_json())
            self._is_in_doubt = False
            if is_done:
                break
        # Readers ignore whatever stays, and a later write removes it.
        with suppress(OSError, InputError):
            self._delete(manifest.replaced)
            self._delete(name for name in current.names if name.endswith(CLAIM_ENDING))
            self._delete_leftovers(lambda names: ended - with_leases(names))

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
        if self.write_id in (*current.writes, *map(write_id_of, current.listed)):
            return contents, current, []
        removed = {file.name for file in self._removed(change, _version_of(current))}
        kept, staged = [x for x in current.files if x.name not in removed], change.staged
        schema = self._next_schema(contents.manifest, staged)
        if not kept and not staged:  # An empty dataset needs a file for its columns.
            staged = [self._stager.save([schema.arrow.empty_table()], bucket=0)]
        batches = {} if self._overwrite else dict(current.batches)
        if self._batch is not None:
            batches[self._batch] = BatchRecord(self.write_id, len(change.staged))
        is_uniform = all(file.schema == schema.arrow for file in staged) and not schema.added
        if kept:
            is_uniform &= current.schema is None and schema.arrow == self._schema_of(current).arrow
        types = [str(schema.arrow.field(key).type) for key in self._layout.keys]
        manifest = replace(
            self._layout.with_types(types),
            files=[*kept, *(file.entry for file in staged)],
            writes=[*current.writes, self.write_id][-_REMEMBERED_WRITES:],
            replaced=sorted(removed | contents.names.intersection(current.replaced)),
            schema=None if is_uniform else schema.arrow,
            added=sorted(schema.added),
            batches=batches,
        )
        return contents, manifest, staged

    def _next_schema(self, current: Manifest | None, staged: Sequence[StagedFile]) -> TableSchema:
        if current is None or self._overwrite:
            return TableSchema(self.name, staged[0].schema if staged else self._columns)
        schema = self._schema_of(current)
        try:
            for file in staged:
                schema.require_first_columns(file.schema.names)
                schema = schema.merged(file.schema)
        except InputError as error:
            if current == self._contents.manifest:
                raise
            raise self._conflict() from error
        return schema

    def _rename(self, staged: Sequence[StagedFile]) -> None:
        def rename(file: StagedFile) -> None:
            final = f"{self._folder}/{file.entry.name}"
            with reporting("write to", self._folder), suppress(FileNotFoundError):
                return self._stager.rename(file.path, final)
            if not self._fs.exists(final):  # Unless an earlier attempt at the commit renamed it.
                raise self._stager.out_of_reach()

        with self._stager.create(f"{self._folder}/{marker_name(self.write_id)}"):
            pass
        in_parallel(rename, staged)

    def _end(self) -> None:
        with suppress(OSError, InputError):
            self._delete([self._stager.lease])  # Tasks that still run then remove their own files.
            if not self._is_in_doubt:
                self._delete_leftovers(lambda _: {self.write_id})

    def _delete_leftovers(self, of_writes: Callable[[set[str]], set[str | None]]) -> None:
        """Delete the files that don't count, of the writes that a function picks from a listing."""
        names = names_in(self._fs, self._folder)
        writes = of_writes(names) - {None}
        names = {name for name in names if write_id_of(name) in writes}
        if all(map(DATA_FILE.fullmatch, names)):  # With no marker, none is a leftover.
            return
        self._delete(name for name in names if name.endswith(".staged"))
        contents = Contents.of(self._fs, self._folder)  # No staged manifest can change it now.
        self._delete(filter(contents.is_leftover, names))
        # Markers go last, since without its marker a leftover would look like data.
        self._delete(name for name in names if name.endswith(".pending"))

    def _delete(self, names: Iterable[str]) -> None:
        def delete(name: str) -> None:
            with suppress(FileNotFoundError):
                self._fs.rm_file(f"{self._folder}/{name}")

        in_parallel(delete, list(names))


def _version_of(manifest: Manifest) -> Version:
    layout = list(manifest.keys), manifest.partitioner, manifest.sorted
    files = {FileId(x.name): x.bucket if manifest.partitioner else None for x in manifest.files}
    return Version(layout, files, manifest.batches)
