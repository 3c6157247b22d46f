"""A dataset's manifest, which docs/format.md specifies."""

from __future__ import annotations

import base64
import datetime as dt
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any

import pandas as pd
import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.columns.printed import as_printed
from djoin.kernels.columns.values import NULL
from djoin.locations import has_exclusive_create, printable, reporting
from djoin.plan.partitioners import HashPartitioner, Partitioner, RangePartitioner
from djoin.storage.dataset import commit_log
from djoin.storage.dataset.names import MANIFEST_NAME, PARQUET_FILE
from djoin.storage.tables.snapshot import Bucketing, FileId
from djoin.storage.tables.transaction import BatchRecord, Version

FORMAT_VERSION = 3
PART_KEY = b"djoin.part"  # In each file's Parquet metadata: the name that it was written under.


@dataclass(frozen=True)
class FileEntry:
    """The manifest's record of one data file, which holds one write's rows of one bucket."""

    name: str
    bucket: int
    rows: int
    size: int  # In bytes.


@dataclass(frozen=True)
class Manifest:
    """The contents of ``_djoin.json``: a dataset's files, and how their rows are laid out."""

    keys: Sequence[str]
    types: Sequence[str]  # The keys' Arrow types.
    partitioner: dict[str, Any] | None  # From ``describe_partitioner``. None if there is no key.
    sorted: bool  # Whether each file is sorted by the keys, nulls last.
    files: Sequence[FileEntry]
    writes: Sequence[str] = ()  # The ids of the last writes to commit, oldest first.
    replaced: Sequence[str] = ()  # The names of files that no longer count, but may still exist.
    # When each replaced file that is kept for earlier readers was replaced, in seconds since 1970.
    kept: Mapping[str, float] = field(default_factory=dict)
    # Format version 2 adds these.
    schema: pa.Schema | None = None  # None if every file has the dataset's.
    added: Sequence[str] = ()  # The columns that came after the first write.
    batches: Mapping[str, BatchRecord] = field(default_factory=dict)
    uniform: bool = False  # Whether every file is known to have ``schema`` all the same.
    # Format version 3 adds these.
    columns_file: str | None = None  # A file with no rows that shows other programs ``schema``.
    commit: int = 0  # Its number in the commit log, if the dataset has had one.

    def to_json(self) -> bytes:
        """Return the manifest in the lowest format version that can hold it."""
        found = vars(self) | {"files": list(map(vars, self.files))}
        if self.schema is not None:
            found["schema"] = base64.b64encode(self.schema.serialize()).decode()
        names = [x.name for x in fields(self)]
        found["format_version"] = 3
        if not (self.columns_file or self.commit):
            found["format_version"], names = 2, names[: names.index("columns_file")]
            if self.schema is None and not self.batches:
                found["format_version"], names = 1, names[: names.index("schema")]
        # With ``indent``, the json module is ten times slower.
        lines = (f' "{name}": {json.dumps(found[name])}' for name in ("format_version", *names))
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()

    def bucketing(self) -> Bucketing | None:
        if self.partitioner is None:
            return None
        count = self.partitioner["n"]
        return Bucketing(tuple(self.keys), count, self.known_partitioner(), self.sorted)

    @cached_property
    def listed(self) -> frozenset[str]:
        """The names of the files that count."""
        names = [entry.name for entry in self.files]
        return frozenset([*names, self.columns_file] if self.columns_file else names)

    @cached_property
    def version(self) -> Version:
        """The layout and the files, which a commit compares to detect a conflicting write."""
        layout = list(self.keys), self.partitioner, self.sorted
        files = {FileId(x.name): x.bucket if self.partitioner else None for x in self.files}
        return Version(layout, files, self.batches)

    def known_partitioner(self) -> Partitioner | None:
        """Rebuild the partitioner. Return None if there is none, or if it is a custom one.

        The manifest doesn't hold a custom partitioner's code.
        """
        match self.partitioner:
            case {"kind": "hash", "n": n}:
                return HashPartitioner(n)
            case {"kind": "range"}:  # In a manifest, a float is exactly what its bits say.
                return RangePartitioner(self._boundaries(Decimal))
            case None | {"kind": "custom"}:
                return None
            case _:
                raise ValueError(f"unknown partitioner {self.partitioner!r}")

    def with_types(self, types: Sequence[str]) -> Manifest:
        """Return a new layout's manifest, now that its keys' types are known."""
        typed = replace(self, types=types)
        if not (self.partitioner and self.partitioner["kind"] == "range"):
            return typed
        cuts = [list(map(_encode_value, cut)) for cut in typed._boundaries(as_printed)]
        return replace(typed, partitioner=self.partitioner | {"boundaries": cuts})

    def _boundaries(self, meaning: Callable[[float], Any]) -> list[list[Any]]:
        """Return the boundaries, given what a float means beside a decimal."""
        assert self.partitioner is not None
        return [
            [
                _unambiguous(_DECODERS[kind](text), type_, meaning)
                for (kind, text), type_ in zip(cut, chain(self.types, repeat("")), strict=False)
            ]
            for cut in self.partitioner["boundaries"]
        ]


def _unambiguous(boundary: Any, key_type: str, meaning: Callable[[float], Any]) -> Any:
    """Return a boundary that cuts keys of a type in the same place, whatever a float means."""
    if isinstance(boundary, float) and key_type.startswith("decimal"):
        return meaning(boundary)
    if not (isinstance(boundary, Decimal) and key_type in ("float", "double")):
        return boundary
    nearest = float(boundary)
    if meaning(nearest) == boundary:
        return nearest
    other = math.nextafter(nearest, math.inf if meaning(nearest) < boundary else -math.inf)
    return (Decimal(nearest) + Decimal(other)) / 2


def stored_manifest(fs: Any, folder: str) -> bytes | None:
    """Return the bytes of a folder's manifest, or None if it has none."""
    location = f"{folder}/{MANIFEST_NAME}"
    fs.invalidate_cache()
    with reporting("read", location):
        try:
            found = bytes(fs.cat_file(location))
        except (FileNotFoundError, NotADirectoryError):
            found = None
        return commit_log.newest(fs, folder, found) if has_exclusive_create(fs) else found


@lru_cache(maxsize=2)  # A write reads the same one several times.
def parse_manifest(text: bytes, folder: str) -> Manifest:
    """Return the manifest with these bytes. Raise if it is damaged or too new."""
    path = printable(f"{folder}/{MANIFEST_NAME}")
    try:
        found = json.loads(text)
        if found["format_version"] <= FORMAT_VERSION:
            return _from_json(found)
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, OSError) as error:
        raise InputError(
            f"{path} is damaged ({error!r}). Restore it, or delete it to read the folder as "
            "plain Parquet."
        ) from error
    raise InputError(
        f"{path} has format version {found['format_version']}, and this djoin reads up to "
        f"{FORMAT_VERSION}. Upgrade djoin."
    )


def _from_json(found: dict[str, Any]) -> Manifest:
    """Build a manifest from parsed JSON, and check that it agrees with itself."""
    files = [FileEntry(f["name"], f["bucket"], f["rows"], f["size"]) for f in found["files"]]
    schema = found.get("schema")
    manifest = Manifest(
        **{name: found[name] for name in ("keys", "types", "partitioner", "sorted")},
        files=files,
        writes=list(found.get("writes", ())),
        replaced=list(filter(PARQUET_FILE.fullmatch, found.get("replaced", ()))),
        kept={name: float(time) for name, time in found.get("kept", {}).items()},
        schema=pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))) if schema else None,
        added=list(found.get("added", ())),
        batches={name: BatchRecord(*x) for name, x in found.get("batches", {}).items()},
        uniform=found.get("uniform") is True,
        columns_file=found.get("columns_file"),
        commit=int(found.get("commit", 0)),
    )
    if manifest.columns_file is not None and not PARQUET_FILE.fullmatch(manifest.columns_file):
        raise ValueError("a bad columns_file")
    known = manifest.known_partitioner()
    buckets = range(manifest.partitioner["n"] if manifest.partitioner else 2**31)
    if known is not None and known.n != len(buckets):
        raise ValueError("the partitioner's n doesn't fit its boundaries")
    if not files or len({entry.name for entry in files}) < len(files):
        raise ValueError("no file, or one listed twice")
    for entry in files:
        if not PARQUET_FILE.fullmatch(entry.name) or entry.bucket not in buckets:
            raise ValueError(f"a bad entry for {entry.name}")
    return manifest


def without_files(bucketing: Bucketing | None) -> Manifest:
    """Return a manifest that has only a layout."""
    if bucketing is None:
        return Manifest([], [], None, False, [])
    partitioner = bucketing.partitioner
    described: dict[str, Any] = {"kind": "custom", "n": bucketing.count}
    if isinstance(partitioner, HashPartitioner):
        described["kind"] = "hash"
    elif isinstance(partitioner, RangePartitioner):
        boundaries = [list(map(_encode_value, cut)) for cut in partitioner._boundary_keys()]
        described |= {"kind": "range", "boundaries": boundaries}
    return Manifest(list(bucketing.keys), [], described, bucketing.sorted, [])


# A range boundary's value is stored as a kind and a string, since JSON's numbers aren't exact.
_DECODERS: dict[str, Any] = {
    "null": lambda _: None,
    "integer": int,
    "float": float,
    "decimal": Decimal,
    "text": str,
    "bytes": bytes.fromhex,
    "timestamp": pd.Timestamp,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "duration": lambda nanoseconds: pd.Timedelta(int(nanoseconds)),
}
_ENCODERS: Sequence[tuple[type, str, Any]] = (
    (type(NULL), "null", lambda _: ""),
    (int, "integer", lambda value: str(int(value))),
    (float, "float", repr),
    (Decimal, "decimal", str),
    (str, "text", str),
    (bytes, "bytes", bytes.hex),
    (dt.datetime, "timestamp", lambda value: value.isoformat()),
    (dt.date, "date", dt.date.isoformat),
    (dt.time, "time", dt.time.isoformat),
    (dt.timedelta, "duration", lambda value: str(pd.Timedelta(value).value)),
)


def _encode_value(value: Any) -> list[str]:
    for base, kind, encode in _ENCODERS:
        if isinstance(value, base):
            return [kind, encode(value)]
    raise InputError(f"The boundary {value!r} can't be stored. Use numbers, text or times.")
