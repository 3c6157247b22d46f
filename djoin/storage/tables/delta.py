"""A Delta table's snapshot. deltalake replays the log, and djoin reads the files."""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable

from djoin.errors import InputError
from djoin.kernels.compiled import Array
from djoin.locations import is_local, is_s3, locate, printable, reporting
from djoin.storage.parquet.column_mapping import FIELD_ID, STORED_NAMES, with_metadata
from djoin.storage.paths.files import file_at
from djoin.storage.paths.remote import in_parallel
from djoin.storage.tables.snapshot import DataFile, FileId, Snapshot, unsupported

# The reader features that djoin honours, or that deltalake does as it reads the log. A table that
# merely allows variants is fine, and a column of them is refused.
_HONOURED = re.compile(
    "columnMapping|deletionVectors|timestampNtz|v2Checkpoint|vacuumProtocolCheck"
    "|(typeWidening|variantType|variantShredding)(-preview)?"
)
_ABSOLUTE = re.compile(r"\w+:/")
# deltalake's name for each of s3fs's options.
_S3_OPTIONS = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint_url",
}


def snapshot_of(given: Any, options: Mapping[str, Any] | None, version: int | None) -> Snapshot:
    """Return a version of a table, which is given as a path or as deltalake's object."""
    is_object = isinstance(given, DeltaTable)
    url = unquote(given.table_uri) if is_object else os.fspath(given)
    theirs = (vars(given).get("_storage_options") or {}) if is_object else None
    if options is None and theirs and url.startswith("s3"):
        options = _for_s3fs(theirs)
    fs, folder = locate(url, options)
    name = printable(folder)
    with reporting("read the Delta table", url):
        table = given
        if not is_object or version is not None:
            theirs = _for_deltalake(fs) if theirs is None else theirs
            table = DeltaTable(folder if is_local(fs) else url, version, storage_options=theirs)
        _require_honoured(table, name, version)
        schema, metadata = pa.schema(table.schema().to_arrow()), table.metadata()
        added, deleted = pa.table(table.get_add_actions()), {}
        if "deletion_vector" in added.schema.names:
            deleted = dict(_deleted_rows(table))
    # deltalake has followed any link or ".." to the table, and names files from there.
    root = _resolved(table.table_uri).rstrip("/") + "/"
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    stored = (field for field in schema if field.name not in metadata.partition_columns)
    mapping = pa.schema(with_metadata(x, partial(_known_by, mode)) for x in stored)
    table_schema = mapping.serialize().to_pybytes()

    def data_file(action: Mapping[str, Any]) -> DataFile:
        path, url = unquote(action["path"]), _resolved(action["path"], root)
        is_inside = url.startswith(root)
        found = (fs, f"{folder}/{url.removeprefix(root)}") if is_inside else locate(url, options)
        file = replace(file_at(*found), table_schema=table_schema)
        if action.get("deletion_vector") and url not in deleted:
            raise unsupported(name, f"a deletion vector that deltalake doesn't give for {path}")
        constants = action.get("partition") or {}
        return DataFile(FileId(path), file, 0, constants, deleted.get(url))

    wanted = [x for x in ("path", "partition", "deletion_vector") if x in added.schema.names]
    actions = sorted(added.select(wanted).to_pylist(), key=lambda action: action["path"])
    plain = pa.schema(map(with_metadata, schema))
    return Snapshot(name, in_parallel(data_file, actions, fs), plain, None)


def _require_honoured(table: DeltaTable, name: str, version: int | None) -> None:
    if version not in (None, table.version()):
        raise InputError(f"{name} has no version {version}.")
    protocol = table.protocol()
    if protocol.min_reader_version > 3:
        raise unsupported(name, f"Delta's reader version {protocol.min_reader_version}")
    for feature in protocol.reader_features or ():
        if not _HONOURED.fullmatch(feature):
            raise unsupported(name, f"the Delta feature {feature}")
    if re.search(r'"(type|elementType|valueType)":"variant"', table.schema().to_json()):
        raise unsupported(name, "a column of Delta's type variant")


def _known_by(mode: str, field: pa.Field) -> dict[bytes, Any]:
    """Return how files know a field, under a mode of column mapping."""
    noted = field.metadata or {}
    physical = noted.get(b"delta.columnMapping.physicalName") if mode != "none" else None
    known_by = {STORED_NAMES: json.dumps([physical.decode() if physical else field.name])}
    number = noted.get(b"delta.columnMapping.id")
    return known_by | ({FIELD_ID: number} if number and mode == "id" else {})


def _resolved(path: str, root: str = "") -> str:
    """Return a URL, or a path in the log of the table at ``root``, as a URL with no escapes."""
    if _ABSOLUTE.match(path):
        parts = urlsplit(path)
        root, path = f"{parts.scheme}://{parts.netloc}/", parts.path
    scheme, _, host, folder = root.split("/", 3)
    return f"{scheme}//{host}{posixpath.normpath(posixpath.join('/', folder, unquote(path)))}"


def _deleted_rows(table: DeltaTable) -> Iterator[tuple[str, Array]]:
    """Give the URL of each file that has a deletion vector, and the rows that it deletes."""
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for url, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            is_kept = kept.values.to_numpy(zero_copy_only=False)
            yield _resolved(url), np.flatnonzero(~is_kept)


def _for_deltalake(fs: Any) -> dict[str, str]:
    """Return a file system's options as deltalake takes them."""
    given = fs.storage_options
    if not is_s3(fs):
        return {name: value for name, value in given.items() if isinstance(value, str)}
    client = given.get("client_kwargs") or {}
    found = {f"aws_{theirs}": given.get(ours) for ours, theirs in _S3_OPTIONS.items()}
    found["aws_endpoint_url"] = url = found["aws_endpoint_url"] or client.get("endpoint_url")
    found["aws_allow_http"] = url and url.startswith("http:") and "true"
    found["aws_skip_signature"] = given.get("anon") and "true"
    found["aws_region"] = client.get("region_name")
    return {name: value for name, value in found.items() if value}


def _for_s3fs(given: Mapping[str, str]) -> dict[str, Any]:
    plain = {name.lower().removeprefix("aws_"): value for name, value in given.items()}
    plain.setdefault("endpoint_url", plain.get("endpoint", ""))
    options = {ours: plain[theirs] for ours, theirs in _S3_OPTIONS.items() if plain.get(theirs)}
    return options | ({"anon": True} if plain.get("skip_signature") == "true" else {})
