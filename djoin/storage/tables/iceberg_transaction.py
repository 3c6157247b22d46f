"""A write to an Iceberg table. Tasks write the data files, and the catalog commits one snapshot.

No error from a catalog proves that a commit failed: a client that sends it twice gets a conflict
with itself. So after any error the table is read again, and a file is deleted only once the table
shows that no commit which names it has landed, or still can.
"""

import random
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import StaticTable, Table, update
from pyiceberg.table.locations import load_location_provider
from pyiceberg.transforms import UnknownTransform

from djoin.errors import ConflictError, InputError
from djoin.locations import reporting
from djoin.messages import Message, Phrase, Python
from djoin.runtime.resources import current_resources
from djoin.storage.paths.remote import in_parallel
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.iceberg import IcebergTable, arrow_schema, bucketing_of, id_of, opened
from djoin.storage.tables.iceberg_files import (
    IcebergStager,
    SchemaWithDefaults,
    promoted,
    promoted_type,
)
from djoin.storage.tables.iceberg_history import (
    WRITE,
    BatchHistory,
    has_landed,
    with_write,
    write_of,
)
from djoin.storage.tables.iceberg_manifests import SnapshotDraft
from djoin.storage.tables.snapshot import Bucketing, Snapshot, unsupported
from djoin.storage.tables.transaction import Change, Transaction, Version

_MOST_ATTEMPTS, _LONGEST_WAIT_SECONDS = 200, 1.0


class _Sent(NamedTuple):
    """A commit that was sent to the catalog. It can land only on a table in this ``_state``."""

    draft: SnapshotDraft
    state: tuple[Any, ...]


def _state(metadata: Any) -> tuple[Any, ...]:
    return metadata.current_snapshot_id, metadata.current_schema_id, metadata.default_spec_id


class IcebergTransaction(Transaction):
    """A write to a table of pyiceberg's. That object is refreshed at the start and at the end."""

    def __init__(self, table: Any, options: Any, overwrite: bool, batch: str | None) -> None:
        super().__init__(overwrite, batch)
        self._uuid, self._table, self._options = uuid.uuid4(), table, options
        self.write_id, self._keeps_files, self._is_lazy = str(self._uuid), False, False
        self.name, self._table_uuid = opened(table, options).name, table.metadata.table_uuid
        if isinstance(table, StaticTable):
            cause = f"This table is one version of {self.name}, which can't change."
            raise InputError(Message(cause, "load the table from its catalog"))
        self._start = self._refreshed()
        metadata = self._start.metadata
        if metadata.format_version > 2:
            raise unsupported(self.name, f"format version {metadata.format_version} for writing")
        for field in metadata.spec().fields:
            if isinstance(field.transform, UnknownTransform):
                raise unsupported(self.name, f"an unknown transform for partition {field.name!r}")
        schema, first = metadata.schema(), min(metadata.schemas, key=lambda x: x.schema_id)
        added = (
            x.name
            for x in schema.fields
            if x.write_default is not None or (x.optional and x.field_id not in first.field_ids)
        )
        self.schema = TableSchema(self.name, arrow_schema(schema), frozenset(added), promoted_type)
        self.bucketing = bucketing_of(metadata.spec(), schema)[1]
        if batch is not None and not overwrite:
            self._rerun(self._base())

    def __getstate__(self) -> dict[str, Any]:
        # A catalog holds connections, so a worker that commits makes its own.
        if isinstance(self._table, tuple):  # The scheduler passes it on.
            return vars(self)
        catalog = self._table.catalog
        table = type(catalog), catalog.name, dict(catalog.properties), self._table.name()
        return vars(self) | {"_table": table}

    def _refreshed(self) -> IcebergTable:
        with reporting("read", self.name):
            if isinstance(self._table, tuple):
                kind, name, properties, identifier = self._table
                self._table = kind(name, **properties).load_table(identifier)
            found = opened(self._table.refresh(), self._options)
        if found.metadata.table_uuid != self._table_uuid:
            raise InputError(
                f"Another table has taken the name of {self.name} since this write began."
            )
        return IcebergTable(found.metadata, found.io)

    @cached_property
    def _tasks(self) -> Sequence[Any]:
        return self._start.planned()

    def snapshot(self) -> Snapshot:
        return self._start.snapshot(None, self._tasks)

    def _stager_for(
        self, columns: pa.Schema, bucketing: Bucketing | None, is_lazy: bool
    ) -> IcebergStager:
        assert self.schema is not None
        self._is_lazy = self._keeps_files = is_lazy
        self._new = [x for x in columns if x.name not in self.schema.arrow.names]
        metadata = self._begun(self._start, self._new).table_metadata
        self._schema = metadata.schema()
        history = dict.fromkeys(("snapshots", "snapshot_log", "metadata_log"), ())  # Unneeded.
        schema = SchemaWithDefaults(
            self.name, arrow_schema(self._schema), wider=promoted_type, iceberg=self._schema
        )
        nbytes = current_resources().target_bytes
        return IcebergStager(
            schema, metadata.model_copy(update=history), self._start.io, self._uuid, nbytes
        )

    def _begun(self, current: IcebergTable, columns: Sequence[pa.Field]) -> Any:
        """Return a transaction of pyiceberg's on this version, which adds these columns."""
        metadata, table = current.metadata, self._table
        own = Table(table.name(), metadata, table.metadata_location, current.io, table.catalog)
        transaction = own.transaction()
        parent, schema_id, spec_id = _state(metadata)
        unchanged = (
            update.AssertRefSnapshotId(ref="main", snapshot_id=parent),
            update.AssertCurrentSchemaId(current_schema_id=schema_id),
            update.AssertDefaultSpecId(default_spec_id=spec_id),
        )
        transaction._apply((), unchanged)
        names = {field.name for field in metadata.schema().fields}
        if new := [_new_column(self.name, x) for x in columns if x.name not in names]:
            stored = TableSchema(self.name, arrow_schema(metadata.schema()))
            stored.require_distinct_names(x.name for x in new)
            with reporting("add columns to", self.name), transaction.update_schema() as schema:
                schema.union_by_name(pa.schema(new))
        return transaction

    def _base(self) -> Version:
        return self._version(self._start, self._tasks)

    def _current(self) -> Version:
        current = self._refreshed()
        return self._version(current, current.planned())

    def _version(self, table: IcebergTable, tasks: Sequence[Any]) -> Version:
        spec = self._start.spec_of(self._tasks)
        position, bucketing = bucketing_of(spec, self._start.metadata.schema())
        files = {
            id_of(task): task.file.partition[position] or 0
            if bucketing and task.file.spec_id == spec.spec_id
            else None
            for task in tasks
        }
        batches = BatchHistory(table.metadata, [file.name for file in files]).current()
        return Version(table.metadata.default_spec_id, files, batches)

    def _begin(self) -> None:
        """Do nothing, since no reader or writer minds files that no snapshot has."""

    def _commit(self, change: Change) -> None:
        if not (change.staged or change.replaced or self._batch or self._overwrite):
            self._keeps_files = True  # It has none to look for.
            return
        # A lazy write's last task may have run before, or be running elsewhere.
        self._keeps_files = self._is_lazy
        current, sent = self._refreshed(), list[_Sent]()
        if self._is_lazy:
            if self._has_landed(self._start, current):
                return
            self._require_staged(change)
        for attempt in range(1, _MOST_ATTEMPTS + 1):
            before, failure = current, self._send(change, current, sent)
            if failure:
                time.sleep(random.uniform(0, min(_LONGEST_WAIT_SECONDS, 0.01 * 2**attempt)))
            try:
                current = self._refreshed()
            except InputError as error:
                if failure:
                    raise self._unconfirmed(error) from None
                return
            if not failure or self._has_landed(before, current):
                made = [x.snapshot_id for x in current.metadata.snapshots if self._made(x)]
                # If its snapshot has expired already, any of the drafts may be the one in use.
                _discard(sent, [x for x in sent if made and x.draft.snapshot_id not in made])
                return
            _discard(sent, [x for x in sent if x.state != _state(current.metadata)])
            self._keeps_files = self._is_lazy or bool(sent)
            # pyiceberg reports a commit to another branch by a plain error.
            is_overtaken = not sent or current.metadata.snapshots != before.metadata.snapshots
            if not (is_overtaken or isinstance(failure, CommitFailedException)):
                raise self._unconfirmed(failure)
        raise self._conflict()

    def _made(self, snapshot: Any) -> bool:
        return write_of(snapshot) == self.write_id

    def _has_landed(self, since: IcebergTable, now: IcebergTable) -> bool:
        found = has_landed(self.write_id, since.metadata, now.metadata)
        if found is None:
            raise InputError(
                f"{self.name} has changed so often since this write began that its history no "
                "longer shows whether it was committed. Look for its rows before you repeat it."
            )
        return found

    def _require_staged(self, change: Change) -> None:
        """Raise if the files are gone, as when an earlier run of the commit met a conflict."""
        paths = [staged.record.file_path for staged in change.staged]
        with reporting("commit to", self.name):
            if not all(in_parallel(lambda path: self._start.io.new_input(path).exists(), paths)):
                raise self._conflict()

    def _unconfirmed(self, error: Exception) -> InputError:
        return InputError(
            f"{str(error).rstrip('.')}. The commit may have landed anyway, so its files stay. "
            f"Write the rows again only if no snapshot's summary has {WRITE}={self.write_id}."
        )

    def _send(self, change: Change, current: IcebergTable, sent: list[_Sent]) -> Any:
        """Try to commit the change on this version, and return the catalog's error if any."""
        try:
            transaction, draft = self._prepared(change, current)
        except ConflictError:
            self._keeps_files = bool(sent)  # Any other run of this write meets the same conflict.
            raise
        sent.append(_Sent(draft, _state(current.metadata)))
        self._keeps_files = True
        try:
            with reporting("commit to", self.name):
                try:
                    transaction.commit_transaction()
                except CommitFailedException as conflict:
                    return conflict
        except InputError as error:
            return error
        return None

    def _prepared(self, change: Change, current: IcebergTable) -> tuple[Any, SnapshotDraft]:
        """Return the transaction that applies the change to this version. Raise on a conflict."""
        metadata, start = current.metadata, self._start.metadata
        tasks: Sequence[Any] = ()
        removed = set()
        if self._overwrite or self._batch is not None or change.compared != frozenset():
            is_same = metadata.current_snapshot_id == start.current_snapshot_id
            tasks = self._tasks if is_same else current.planned()
            gone = self._removed(change, self._version(current, tasks))
            removed = {task.file for task in tasks if id_of(task) in gone}
        if metadata.default_spec_id != start.default_spec_id:
            raise self._conflict()
        transaction = self._begun(current, self._new if change.staged else ())
        if change.staged:
            self._promote(transaction, change)
        draft = SnapshotDraft(transaction.table_metadata, current.io)
        try:
            with reporting("commit to", self.name):
                added = [staged.record for staged in change.staged]
                snapshot = draft.write(added, removed, {WRITE: self.write_id})
                self._record(transaction, snapshot, tasks, len(added))
        except InputError:
            draft.discard()
            raise
        return transaction, draft

    def _record(self, transaction: Any, snapshot: Any, tasks: Sequence[Any], files: int) -> None:
        """Make the snapshot the current one, and note the write in the table's properties."""
        metadata = transaction.table_metadata
        properties = with_write(metadata, self.write_id)
        if self._overwrite or self._batch is not None:
            history = BatchHistory(metadata, [task.file.file_path for task in tasks])
            delivered = dict.fromkeys(history.current() if self._overwrite else (), 0)
            delivered |= {} if self._batch is None else {self._batch: files}
            properties |= history.after(snapshot, delivered)
        changed = {k: v for k, v in properties.items() if v != metadata.properties.get(k, "")}
        # A branch's settings, such as how long its snapshots are kept, are set with its head.
        kept = metadata.refs["main"].model_dump() if "main" in metadata.refs else {}
        head = kept | {"ref-name": "main", "type": "branch", "snapshot-id": snapshot.snapshot_id}
        updates = [
            update.AddSnapshotUpdate(snapshot=snapshot),
            update.SetSnapshotRefUpdate(**head),
            update.SetPropertiesUpdate(updates={k: v for k, v in changed.items() if v}),
        ]
        if unneeded := [key for key, value in changed.items() if not value]:
            updates.append(update.RemovePropertiesUpdate(removals=unneeded))
        transaction._apply(tuple(updates))

    def _promote(self, transaction: Any, change: Change) -> None:
        """Widen columns as the files need. Raise if the schema has changed under them."""
        schema = transaction.table_metadata.schema()
        ours = {x.field_id: x.name for x in self._schema.fields}
        now = {x.field_id: x for x in schema.fields}
        if any(number not in now or now[number].name != name for number, name in ours.items()):
            raise self._conflict()
        if any(x.required and not self._is_required(x.field_id) for x in schema.fields):
            raise self._conflict()
        before = merged = TableSchema(self.name, arrow_schema(schema))
        try:
            for staged in change.staged:
                merged = merged.merged(staged.schema)
        except InputError as error:
            raise self._conflict() from error
        if merged.arrow != before.arrow:
            with transaction.update_schema() as changes:
                for field in schema.fields:
                    if (
                        wider := promoted(field, merged.arrow.field(field.name).type)
                    ) != field.field_type:
                        changes.update_column((field.name,), wider)

    def _is_required(self, field_id: int) -> bool:
        return any(x.field_id == field_id and x.required for x in self._schema.fields)

    def _end(self) -> None:
        if self._keeps_files:
            return
        metadata = self._start.metadata
        with suppress(Exception):  # Iceberg's removal of orphan files gets whatever stays.
            folder = load_location_provider(metadata.location, metadata.properties).data_path
            fs, location = self._start.locate(folder)
            fs.invalidate_cache()
            for path in fs.find(location):
                if self.write_id in path.rpartition("/")[2]:
                    fs.rm_file(path)


def _discard(sent: list[_Sent], failed: Sequence[_Sent]) -> None:
    for commit in failed:
        commit.draft.discard()
        sent.remove(commit)


def _new_column(table: str, field: pa.Field) -> pa.Field:
    """Return a new column in the nearest type that Iceberg has."""
    type_ = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_null(type_):
        cause = f"Column {field.name!r} is new to {table}, and its dtype doesn't say what it holds."
        raise InputError(Message(cause, Phrase("give it a type with {}", Python(".astype"))))
    if pa.types.is_timestamp(type_):
        type_ = pa.timestamp("us", type_.tz and "UTC")
    return pa.field(field.name, pa.int64() if type_ == pa.uint32() else type_)
