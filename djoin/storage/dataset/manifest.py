"""A dataset's manifest, and the names of djoin's own files. docs/files.md specifies both."""

from __future__ import annotations

import datetime as dt
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

import pandas as pd

from djoin.errors import InputError
from djoin.kernels.columns.values import NULL
from djoin.locations import printable, reporting
from djoin.plan.partitioners import HashPartitioner, Partitioner, RangePartitioner

MANIFEST_NAME = "_djoin.json"
FORMAT_VERSION = 1
PART_KEY = b"djoin.part"  # In each file's Parquet metadata: the name that it was written under.

# The names of djoin's own files. Each holds the id of the write that made the file.
DATA_FILE = re.compile(r"part-\d+-djoin-(?P<write_id>[0-9a-f]{12})\.parquet")
TEMPORARY_FILE = re.compile(r"_djoin-(?P<write_id>[0-9a-f]{12})(\.pending|-\w+\.staged)")


def marker_name(write_id: str) -> str:
    """Return the name of a write's marker file.

    While the marker exists, that write's files count only if the manifest lists them.
    """
    return f"_djoin-{write_id}.pending"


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

    def to_json(self) -> bytes:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1).encode()

    def known_partitioner(self) -> Partitioner | None:
        """Rebuild the partitioner. Return None if there is none, or if it is a custom one.

        The manifest doesn't hold a custom partitioner's code.
        """
        match self.partitioner:
            case {"kind": "hash", "n": n}:
                return HashPartitioner(n)
            case {"kind": "range", "boundaries": cuts}:
                return RangePartitioner(
                    [[_DECODERS[kind](text) for kind, text in cut] for cut in cuts]
                )
            case None | {"kind": "custom"}:
                return None
            case _:
                raise ValueError(f"unknown partitioner {self.partitioner!r}")


def read_manifest(fs: Any, folder: str) -> Manifest | None:
    """Return a folder's manifest, or None if it has none. Raise if it is damaged or too new."""
    location = f"{folder}/{MANIFEST_NAME}"
    path = printable(location)
    with reporting("read", location):
        try:
            text = fs.cat_file(location)
        except (FileNotFoundError, NotADirectoryError):
            return None
    try:
        found = json.loads(text)
        if found["format_version"] <= FORMAT_VERSION:
            return _parse_manifest(found)
    except (ValueError, KeyError, TypeError, ArithmeticError) as error:
        raise InputError(
            f"{path} is damaged ({error!r}). Restore it, or delete it to read the folder as "
            "plain Parquet."
        ) from error
    raise InputError(
        f"{path} has format version {found['format_version']}, and this djoin reads up to "
        f"{FORMAT_VERSION}. Upgrade djoin."
    )


def _parse_manifest(found: dict[str, Any]) -> Manifest:
    """Build a manifest from parsed JSON, and check that it agrees with itself."""
    files = [FileEntry(f["name"], f["bucket"], f["rows"], f["size"]) for f in found["files"]]
    manifest = Manifest(found["keys"], found["types"], found["partitioner"], found["sorted"], files)
    known = manifest.known_partitioner()
    buckets = range(manifest.partitioner["n"] if manifest.partitioner else 2**31)
    if known is not None and known.n != len(buckets):
        raise ValueError("the partitioner's n doesn't fit its boundaries")
    if not files or len({entry.name for entry in files}) < len(files):
        raise ValueError("no file, or one listed twice")
    for entry in files:
        if not DATA_FILE.fullmatch(entry.name) or entry.bucket not in buckets:
            raise ValueError(f"a bad entry for {entry.name}")
    return manifest


def describe_partitioner(partitioner: Partitioner) -> dict[str, Any]:
    """Return a partitioner as the manifest stores it."""
    if isinstance(partitioner, RangePartitioner):
        boundaries = [
            [_encode_value(value) for value in cut] for cut in partitioner._boundary_keys()
        ]
        return {"kind": "range", "n": partitioner.n, "boundaries": boundaries}
    return {
        "kind": "hash" if isinstance(partitioner, HashPartitioner) else "custom",
        "n": partitioner.n,
    }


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
