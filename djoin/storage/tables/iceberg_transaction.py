"""A write to an Iceberg table. Tasks write the data files, and pyiceberg commits one snapshot.

The table's property ``djoin.batch.NAME`` records what the last write of a batch added.
"""

import random
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any

import pyarrow as pa
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table import StaticTable, Table, TableProperties
from pyiceberg.table.locations import load_location_provider

from djoin.errors import InputError
from djoin.locations import reporting
from djoin.messages import Message, Phrase, Python
from djoin.runtime.resources import current_resources
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.iceberg import IcebergTable, arrow_schema, bucketing_of, id_of, opened
from djoin.storage.tables.iceberg_files import IcebergStager, promoted, promoted_type
from djoin.storage.tables.snapshot import Bucketing, Snapshot, unsupported
from djoin.storage.tables.transaction import BatchRecord, Change, Transaction, Version

_BATCH = "djoin.batch."
_MOST_ATTEMPTS, _LONGEST_WAIT_SECONDS = 200, 1.0


class IcebergTransaction(Transaction):
    """A write to a table of pyiceberg's. That object is refreshed at the start and at the end."""

    def __init__(self, table: Any, options: Any, overwrite: bool, batch: str | None) -> None:
        super().__init__(overwrite, batch)
        self._uuid, self._table, self._options = uuid.uuid4(), table, options
        self.write_id, self._keeps_files = str(self._uuid), False
        self.name = opened(table, options).name
        if isinstance(table, StaticTable):
            cause = f"This table is one version of {self.name}, which can't change."
            raise InputError(Message(cause, "load the table from its catalog"))
        self._start = self._refreshed()
        metadata = self._start.metadata
        if metadata.format_version > 2:
            raise unsupported(self.name, f"format version {metadata.format_version} for writing")
        schema, first = metadata.schema(), min(metadata.schemas, key=lambda x: x.schema_id)
        added = (x.name for x in schema.fields if x.optional and x.field_id not in first.field_ids)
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
        self._new = [x for x in columns if x.name not in self.schema.arrow.names]
        metadata = self._begun(self._start, self._new).table_metadata
        self._schema = metadata.schema()
        history = dict.fromkeys(("snapshots", "snapshot_log", "metadata_log"), ())  # Unneeded.
        schema = TableSchema(self.name, arrow_schema(self._schema), wider=promoted_type)
        nbytes = current_resources().target_bytes
        return IcebergStager(
            schema, metadata.model_copy(update=history), self._start.io, self._uuid, nbytes
        )

    def _begun(self, current: IcebergTable, columns: Sequence[pa.Field]) -> Any:
        """Return a transaction of pyiceberg's on this version, which adds these columns."""
        # pyiceberg would try again by its own rules of conflict, which a table can relax.
        properties = {**current.metadata.properties, TableProperties.COMMIT_NUM_RETRIES: "0"}
        metadata, table = (
            current.metadata.model_copy(update={"properties": properties}),
            self._table,
        )
        own = Table(table.name(), metadata, table.metadata_location, current.io, table.catalog)
        transaction = own.transaction()
        names = {field.name for field in metadata.schema().fields}
        if new := [_new_column(self.name, x) for x in columns if x.name not in names]:
            with reporting("add columns to", self.name), transaction.update_schema() as update:
                update.union_by_name(pa.schema(new))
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
        return Version(table.metadata.default_spec_id, files, _batches(table.metadata.properties))

    def _begin(self) -> None:
        """Do nothing, since no reader or writer minds files that no snapshot has."""

    def _commit(self, change: Change) -> None:
        if not (change.staged or change.replaced or self._batch or self._overwrite):
            self._keeps_files = True  # It has none to look for.
            return
        for attempt in count(1):
            current = self._refreshed()
            summaries = (snapshot.summary or {} for snapshot in current.metadata.snapshots)
            self._keeps_files = any(x.get("djoin.write") == self.write_id for x in summaries)
            if self._keeps_files:  # As when a lazy write's last task runs twice.
                return
            transaction = self._prepared(change, current)
            with reporting("commit to", self.name), suppress(CommitFailedException):
                self._keeps_files = True  # After any other error, the commit may have landed.
                transaction.commit_transaction()
                break
            if attempt == _MOST_ATTEMPTS:
                self._keeps_files = False
                raise self._conflict()
            time.sleep(random.uniform(0, min(_LONGEST_WAIT_SECONDS, 0.01 * 2**attempt)))
        with suppress(InputError):
            self._refreshed()

    def _prepared(self, change: Change, current: IcebergTable) -> Any:
        """Return the transaction that applies the change to this version. Raise on a conflict."""
        metadata, start, removed = current.metadata, self._start.metadata, []
        if self._overwrite or self._batch or change.compared != frozenset():
            is_same = metadata.current_snapshot_id == start.current_snapshot_id
            tasks = self._tasks if is_same else current.planned()
            gone = self._removed(change, self._version(current, tasks))
            removed = [task.file for task in tasks if id_of(task) in gone]
        transaction = self._begun(current, self._new if change.staged else ())
        if metadata.default_spec_id != start.default_spec_id:
            raise self._conflict()
        if change.staged:
            self._promote(transaction, change)
        with reporting("commit to", self.name):
            if self._overwrite and (
                earlier := _batches(metadata.properties).keys() - {self._batch}
            ):
                transaction.remove_properties(*(_BATCH + name for name in earlier))
            if self._batch is not None:
                record = f"{self.write_id} {len(change.staged)}"
                transaction.set_properties({_BATCH + self._batch: record})
            update = transaction.update_snapshot({"djoin.write": self.write_id})
            with update.overwrite() if removed else update.fast_append() as snapshot:
                for file in removed:
                    snapshot.delete_data_file(file)
                for staged in change.staged:
                    snapshot.append_data_file(staged.record)
        return transaction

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
            with transaction.update_schema() as update:
                for field in schema.fields:
                    if (
                        wider := promoted(field, merged.arrow.field(field.name).type)
                    ) != field.field_type:
                        update.update_column((field.name,), wider)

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


def _batches(properties: Mapping[str, str]) -> dict[str, BatchRecord]:
    records = {
        k.removeprefix(_BATCH): v.split() for k, v in properties.items() if k.startswith(_BATCH)
    }
    return {name: BatchRecord(write_id, int(files)) for name, (write_id, files) in records.items()}


def _new_column(table: str, field: pa.Field) -> pa.Field:
    """Return a new column in the nearest type that Iceberg has."""
    type_ = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_null(type_):
        cause = f"Column {field.name!r} is new to {table}, and its dtype doesn't say what it holds."
        raise InputError(Message(cause, Phrase("give it a type with {}", Python(".astype"))))
    if pa.types.is_timestamp(type_):
        type_ = pa.timestamp("us", type_.tz and "UTC")
    return pa.field(field.name, pa.int64() if type_ == pa.uint32() else type_)
