"""Read an Iceberg snapshot's manifests, and write those of the next snapshot.

A *manifest* lists data files, each with its partition values and metrics. pyiceberg encodes them.
Its own code for a new snapshot isn't used, since that deletes the manifests when the catalog
answers with a conflict, even if the commit has landed.
"""

import math
import struct
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from pyiceberg import manifest, types
from pyiceberg.avro.file import AvroFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import TableProperties, snapshots
from pyiceberg.table.locations import load_location_provider
from pyiceberg.transforms import VoidTransform

from djoin.locations import printable
from djoin.storage.tables.snapshot import unsupported


def manifests_of(snapshot: Any, metadata: Any, io: Any) -> Iterator[Any]:
    """Give the manifests of a snapshot, which may be None. Their partition values are exact."""
    kinds = types.FloatType, types.DoubleType
    floats = {
        number
        for schema in metadata.schemas
        for number in schema.field_ids
        if isinstance(schema.find_type(number), kinds)
    }
    specs = metadata.specs()
    for found in snapshot.manifests(io) if snapshot else ():
        has_floats = any(x.source_id in floats for x in specs[found.partition_spec_id].fields)
        yield _FloatManifest(*(found[i] for i in range(len(found)))) if has_floats else found


class _FloatManifest(manifest.ManifestFile):  # type: ignore[misc]
    """A manifest whose partition values include floats. pyiceberg rounds those to 32 bits."""

    def fetch_manifest_entry(self, io: Any, discard_deleted: bool = True) -> list[Any]:
        status = manifest.ManifestEntryStatus
        with AvroFile(
            io.new_input(self.manifest_path),
            manifest.MANIFEST_ENTRY_SCHEMAS[manifest.DEFAULT_READ_VERSION],
            read_types={-1: manifest.ManifestEntry, 2: manifest.DataFile},
            read_enums={0: status, 101: manifest.FileFormat, 134: manifest.DataFileContent},
        ) as file:
            file.reader = _ExactReader(file.reader)
            kept = (x for x in file if x.status != status.DELETED or not discard_deleted)
            return [manifest._inherit_from_manifest(entry, self) for entry in kept]


class _ExactReader:
    """A reader of Avro records that stands in for their decoder, to decode the floats itself."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def read(self, decoder: Any) -> Any:
        return self._reader.read(_ExactDecoder(decoder))


class _ExactDecoder:
    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)

    def read_float(self) -> float:
        return self._unpacked("<f")

    def read_double(self) -> float:
        return self._unpacked("<d")

    def _unpacked(self, format: str) -> float:
        value: float = struct.unpack(format, self._decoder.read(struct.calcsize(format)))[0]
        # Delete files are matched by comparing lists of values, where one NaN object equals itself.
        return math.nan if math.isnan(value) else value


class _TypedSpec(PartitionSpec):  # type: ignore[misc]
    """A partition spec that knows the types of its values, whatever the schema has become."""

    value_types: Any

    def partition_type(self, schema: Any) -> Any:
        return self.value_types


def typed_spec(metadata: Any, spec_id: int) -> Any:
    """Return a spec that can be written, even if a column of it has since been dropped."""
    spec, fields = metadata.specs()[spec_id], []
    schemas = [metadata.schema(), *sorted(metadata.schemas, key=lambda x: -x.schema_id)]
    for field in spec.fields:
        sources = (x.find_type(field.source_id) for x in schemas if field.source_id in x.field_ids)
        source = next(sources, None)
        if source is None and not isinstance(field.transform, VoidTransform):
            feature = f"the partition field {field.name!r}, whose column is in none of its schemas"
            raise unsupported(printable(metadata.location), feature)
        type_ = field.transform.result_type(source or types.IntegerType())
        fields.append(types.NestedField(field.field_id, field.name, type_, required=False))
    return _TypedSpec(*spec.fields, spec_id=spec_id, value_types=types.StructType(*fields))


class SnapshotDraft:
    """The files of a snapshot that is to follow the current one in ``metadata``."""

    def __init__(self, metadata: Any, io: Any) -> None:
        self.metadata, self._io, self._paths = metadata, io, list[str]()
        self.snapshot_id = metadata.new_snapshot_id()
        self._spec = cache(partial(typed_spec, metadata))
        self._codec = metadata.properties.get(
            TableProperties.WRITE_AVRO_COMPRESSION, TableProperties.WRITE_AVRO_COMPRESSION_DEFAULT
        )

    def write(self, added: Sequence[Any], removed: Collection[Any], noted: dict[str, str]) -> Any:
        """Write the manifests for a change of data files, and return pyiceberg's snapshot.

        ``noted`` goes into its summary.
        """
        metadata, parent = self.metadata, self.metadata.current_snapshot()
        manifests = [self._adding(added)] if added else []
        for old in manifests_of(parent, metadata, self._io):
            if old.has_added_files() or old.has_existing_files():
                manifests.append(self._without(old, removed))
        output, number = self._output(f"snap-{self.snapshot_id}"), metadata.next_sequence_number()
        ids = self.snapshot_id, parent and parent.snapshot_id
        with manifest.write_manifest_list(
            metadata.format_version, output, *ids, number, self._codec
        ) as writer:
            writer.add_manifests(manifests)
        operation = snapshots.Operation.OVERWRITE if removed else snapshots.Operation.APPEND
        summary = snapshots.Summary(operation, **self._counts(added, removed), **noted)
        return snapshots.Snapshot(
            snapshot_id=ids[0],
            parent_snapshot_id=ids[1],
            manifest_list=output.location,
            sequence_number=number,
            summary=snapshots.update_snapshot_summaries(summary, parent and parent.summary),
            schema_id=metadata.current_schema_id,
        )

    def discard(self) -> None:
        """Delete what was written. Iceberg's removal of orphan files gets whatever stays."""
        for path in self._paths:
            with suppress(Exception):
                self._io.delete(path)

    def _counts(self, added: Sequence[Any], removed: Collection[Any]) -> Any:
        metadata, schema = self.metadata, self.metadata.schema()
        limit = metadata.properties.get(TableProperties.WRITE_PARTITION_SUMMARY_LIMIT, 0)
        counts = snapshots.SnapshotSummaryCollector(int(limit))
        for file in added:
            counts.add_file(file, schema, self._spec(metadata.default_spec_id))
        for file in removed:
            counts.remove_file(file, schema, self._spec(file.spec_id))
        return counts.build()

    def _adding(self, files: Sequence[Any]) -> Any:
        with self._writer(self.metadata.default_spec_id) as writer:
            for file in files:
                writer.add(manifest.ManifestEntry.from_args(data_file=file))
        return writer.to_manifest_file()

    def _without(self, old: Any, removed: Collection[Any]) -> Any:
        if not removed or old.content != manifest.ManifestContent.DATA:
            return old
        entries = old.fetch_manifest_entry(self._io)
        if not any(entry.data_file in removed for entry in entries):
            return old
        with self._writer(old.partition_spec_id) as writer:
            for entry in entries:
                (writer.delete if entry.data_file in removed else writer.existing)(entry)
        return writer.to_manifest_file()

    def _writer(self, spec_id: int) -> Any:
        metadata, spec = self.metadata, self._spec(spec_id)
        output = self._output("manifest")
        return manifest.write_manifest(
            metadata.format_version, spec, metadata.schema(), output, self.snapshot_id, self._codec
        )

    def _output(self, kind: str) -> Any:
        provider = load_location_provider(self.metadata.location, self.metadata.properties)
        self._paths.append(provider.new_metadata_location(f"{kind}-{uuid.uuid4()}.avro"))
        return self._io.new_output(self._paths[-1])
