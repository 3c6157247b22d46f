"""A write to a table, from its start to its commit.

Writers take no lock. Each starts from the version that it finds, its *base*, and has tasks write
new files. At the commit it applies its ``Change`` to the version that is current by then, unless
what it replaces or relies on has changed meanwhile. That is a *conflict*.
"""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import dask
import pyarrow as pa

from djoin.errors import ConflictError, InputError, MissingFileError
from djoin.messages import Message
from djoin.storage.tables.evolution import TableSchema
from djoin.storage.tables.gate import Gate
from djoin.storage.tables.snapshot import Bucketing, FileId, Snapshot

T = TypeVar("T")


class BatchRecord(NamedTuple):
    """What the last write of a named batch added: so many files, with its id in their names."""

    write_id: str
    files: int


@dataclass(frozen=True)
class Version:
    """The parts of a table's state that a commit compares, to detect a conflicting write."""

    layout: Any
    files: Mapping[FileId, int | None]  # Each file's bucket, or None if it has none.
    batches: Mapping[str, BatchRecord]

    def files_in(self, buckets: Collection[int] | None) -> set[FileId]:
        """Return the files that may have rows of these buckets, or all for None."""
        return {
            file
            for file, bucket in self.files.items()
            if buckets is None or bucket in buckets or (bucket is None and buckets)
        }


@dataclass(frozen=True)
class Change:
    """The files that a write adds and replaces. ``staged`` has what its ``Stager`` returned.

    ``compared`` has the buckets whose rows it went by, which must still have the very same files.
    None stands for the whole table.
    """

    staged: Sequence[Any]
    replaced: frozenset[FileId] = frozenset()
    compared: frozenset[int] | None = frozenset()


class Stager(Protocol):
    """The part of a transaction that is sent to tasks, where it writes the data files."""

    @property
    def schema(self) -> TableSchema | None:
        """The schema that rows must be fitted to, or None if they make a new table."""

    def stage(self, number: int, tables: Iterable[pa.Table]) -> list[Any]:
        """Write rows of one schema, and return a record of each file.

        In a table with buckets, they are all of the bucket with this number. No two tasks of a
        write have the same number.
        """


@dataclass(frozen=True)
class _Gated:
    stager: Stager
    gate: Gate

    @property
    def schema(self) -> TableSchema | None:
        return self.stager.schema

    def stage(self, number: int, tables: Iterable[pa.Table]) -> list[Any]:
        with self.gate.entered(tables) as passed:
            return self.stager.stage(number, passed)


class Transaction(ABC):
    """One write to a table. Creating it finds the base, and changes nothing.

    ``schema`` and ``bucketing`` are what the write must keep, so both are None for a new table.
    With ``overwrite`` it replaces all rows. With a ``batch`` it replaces those of that batch.
    """

    name: str  # The table's, for messages.
    schema: TableSchema | None
    bucketing: Bucketing | None
    drops_buckets = False  # Whether the base has buckets that the write needn't keep.

    def __init__(self, overwrite: bool, batch: str | None) -> None:
        self.write_id = uuid.uuid4().hex[:12]
        self._overwrite, self._batch, self._gate = overwrite, batch, Gate()

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """Return the base's files."""

    def stager(self, columns: pa.Schema, bucketing: Bucketing | None, is_lazy: bool) -> Stager:
        """Return the stager for rows with these columns, which will lie in these buckets.

        The tasks of a write that ``is_lazy`` run when the user computes them, so nothing is done
        before the first.
        """
        return _Gated(self._stager_for(columns, bucketing, is_lazy), self._gate)

    @abstractmethod
    def _stager_for(
        self, columns: pa.Schema, bucketing: Bucketing | None, is_lazy: bool
    ) -> Stager: ...

    @abstractmethod
    def _base(self) -> Version: ...

    @abstractmethod
    def _current(self) -> Version: ...

    @abstractmethod
    def _begin(self) -> None:
        """Do what must come before the first task."""

    @abstractmethod
    def _commit(self, change: Change) -> None:
        """Apply the change, or raise."""

    @abstractmethod
    def _end(self) -> None:
        """Delete this write's files unless they were committed. This never raises."""

    def run(self, tasks: Sequence[Any], finish: Callable[[Sequence[Any]], tuple[Change, T]]) -> T:
        """Compute some ``Delayed`` objects, and commit the change that ``finish`` makes of them."""
        try:
            self._begin()
            try:
                change, result = finish(dask.compute(*tasks, traverse=False))
            except MissingFileError as error:
                gone = self._base().files.keys() - self._current().files.keys()
                if any(file.name in str(error) for file in gone):
                    raise self._conflict() from error
                raise
            self._commit(change)
        finally:
            self._gate.close()
            self._end()
        return result

    def run_later(
        self, tasks: Sequence[Any], finish: Callable[[Sequence[Any]], tuple[Change, None]]
    ) -> Any:
        """Return a ``Delayed`` that does what ``run`` does. Its last task commits."""

        def commit(*results: Any) -> None:
            try:
                self._commit(finish(results)[0])
            finally:
                self._end()

        return dask.delayed(commit)(*tasks, dask_key_name=f"djoin-commit-{self.write_id}")

    def _removed(self, change: Change, current: Version) -> set[FileId]:
        """Return the current files that the change removes. Raise if it conflicts."""
        base, compared = self._base(), None if self._overwrite else change.compared
        if (
            current.layout != base.layout
            or not change.replaced <= current.files.keys()
            or current.files_in(compared) != base.files_in(compared)
        ):
            raise self._conflict()
        return set(current.files) if self._overwrite else {*change.replaced, *self._rerun(current)}

    def _rerun(self, version: Version) -> list[FileId]:
        """Return the files of an earlier write of this batch. Raise if any has been rewritten."""
        if self._batch is None or (earlier := version.batches.get(self._batch)) is None:
            return []
        files = [x for x in version.files if earlier.write_id in x.name and not x.deletes]
        if len(files) < earlier.files:
            cause = (
                f"The rows of batch {self._batch!r} in {self.name} have since been rewritten, as "
                "upsert and compact do, so they can no longer be told from the others."
            )
            raise InputError(Message(cause, "upsert the batch by its key instead"))
        return files

    def _conflict(self) -> ConflictError:
        return ConflictError(
            f"Another write changed {self.name} during this one, so this one changed nothing. "
            "Run it again."
        )
