"""One version of a table: its files, its schema, and how its rows are laid out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from djoin.errors import InputError
from djoin.kernels.compiled import Array
from djoin.messages import Message
from djoin.plan.partitioners import Partitioner
from djoin.storage.paths.files import File


@dataclass(frozen=True)
class Bucketing:
    """The buckets of a table. ``keys`` are its key columns, by their stored names."""

    keys: tuple[str, ...]
    count: int
    partitioner: Partitioner | None  # None for a custom one, whose code isn't stored.
    sorted: bool = False  # Whether each file is sorted by the keys, nulls last.


class FileId(NamedTuple):
    """A data file as a table's record names it, with the files that delete rows from it."""

    name: str
    deletes: frozenset[str] = frozenset()


@dataclass(frozen=True)
class DataFile:
    """One of a snapshot's files, with what the table records about its rows."""

    id: FileId
    file: File
    bucket: int = 0
    constants: Mapping[str, Any] = field(default_factory=dict)  # For columns that it doesn't store.
    deleted: Array | None = None  # The positions of the rows that no longer count, in order.


@dataclass(frozen=True)
class Snapshot:
    """The files of one version of a table.

    ``schema`` is None if the files all have the table's. Otherwise a file may lack a column, or
    hold it in a narrower type.
    """

    name: str
    files: Sequence[DataFile]
    schema: pa.Schema | None
    bucketing: Bucketing | None


def unsupported(table: str, feature: str) -> InputError:
    """Return the error for a table with a feature that djoin would get wrong."""
    cause = f"{table} has {feature}, which djoin can't honour."
    return InputError(Message(cause, "load it with an engine that can, and pass the rows"))
