"""What an upsert's changes do to the stored rows that have their keys.

A task receives all the changes of some keys, and reads only the keys and versions of stored rows.
A *version* is a row's value in the ``latest`` column. The task holds the changes and an index on
them. If they are too many, it splits both by key, on disk, and takes one part at a time.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from djoin.errors import InputError, ValidationError
from djoin.frame.exec.hash_index import HashIndex
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.writing.staging import as_table
from djoin.frame.writing.versions import VersionOrder
from djoin.kernels.columns.arrays import conform, contiguous
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.casts import items_of
from djoin.kernels.columns.values import format_key
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import key_hashes, subpartition_ids
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import KeyEncoder, count_null_keys, domains_for
from djoin.kernels.sort.order import count_not_above
from djoin.kernels.sort.ranges import sort_batch
from djoin.messages import Message, Option, Phrase
from djoin.plan.resources import Resources
from djoin.runtime.limits import require_partition_fits
from djoin.runtime.resplit import part_count, spilled_parts
from djoin.shuffle.exchange.shards import ReceivedShards

_SHOWN_KEYS = 5


class Outcome(NamedTuple):
    """The changes to write, the stored rows to drop, and the counts that ``upsert`` returns.

    ``dropped`` has two columns: a piece's number, and a row's position in it.
    """

    added: Batch
    dropped: Batch
    counts: Counter[str]


@dataclass(frozen=True)
class Resolver:
    """The rules of one upsert.

    A batch of changes has the columns of ``schema``, where ``latest`` and ``delete`` are positions.
    Those at ``stored_as`` make a batch of the frame ``meta``, which has what is stored. A batch of
    stored rows has their keys, their version if there is one, and the columns of ``dropped``.
    """

    schema: BatchSchema
    domains: Sequence[Domain]  # For the changes' keys against the stored ones.
    latest: int | None
    order: VersionOrder
    delete: int | None
    meta: pd.DataFrame
    stored_as: Sequence[int]
    lacking: InputError | None  # To raise for any change but a deletion, if columns are missing.
    resources: Resources

    def table_of(self, changes: Batch) -> pa.Table:
        return as_table(self.meta, changes.select(self.stored_as))

    def require_keys(self, changes: Batch) -> None:
        """Raise if a change has a null key or version."""
        if (nulls := _nulls_in(changes, range(self.schema.width))) is not None:
            cause = f"Some changes have a null in their key: {self._keys(changes, nulls)}."
            raise ValidationError(Message(cause, "drop them", "give them keys"))
        if self.latest is not None and (nulls := _nulls_in(changes, [self.latest])) is not None:
            keys = self._keys(changes, nulls)
            cause = f"Some changes have a null {self._version}, at the keys {keys}."
            raise ValidationError(Message(cause, "drop them", "fill it in"))

    def outcomes(self, changes: ReceivedShards, stored: Iterable[Batch]) -> Iterator[Outcome]:
        """Give the outcome of each part of the changes. With none, no stored row is read."""
        shards = (shard for _, shard in changes)
        if (count := part_count(changes.nbytes, self.resources)) is None:
            if len(batch := self.schema.concat(list(shards))):
                yield self._outcome(batch, stored)
            return
        with (
            spilled_parts(self._split(shards, count)) as ours,
            spilled_parts(self._split(stored, count)) as theirs,
        ):
            for number, part in ours.items():
                require_partition_fits(part.nbytes, self.resources)
                batch = Batch.concat([piece for _, piece in part])
                yield self._outcome(batch, (piece for _, piece in theirs[number]))

    def _split(self, batches: Iterable[Batch], count: int) -> Iterator[tuple[int, int, Batch]]:
        for source, batch in enumerate(batches):
            ids = subpartition_ids(key_hashes(batch.columns[: self.schema.width])[0], count)
            yield from ((source, *piece) for piece in batch.split(ids, count).items())

    def _outcome(self, changes: Batch, stored: Iterable[Batch]) -> Outcome:
        changes = changes.contiguous()
        index = HashIndex(changes, KeyEncoder(self.domains))
        if len(repeated := index.table.repeated_rows()):
            changes = self._one_for_each_key(changes, repeated, index)
            index = HashIndex(changes, KeyEncoder(self.domains))
        wins, partners, places = np.ones(len(changes), bool), [np.arange(0)], [_no_places()]
        for batch in stored:
            found = index.table.probe(index.encoder.encode(batch)).start
            matched = batch.take(np.flatnonzero(found >= 0))
            partners.append(found[found >= 0])
            places.append(Batch(matched.columns[-2:], len(matched)))
            if self.latest is not None and len(matched):
                versions = changes.select([self.latest]).take(partners[-1])
                wins[partners[-1][self._are_newer(matched, versions)]] = False
        partner, deletes = np.concatenate(partners), self._deletes(changes)
        adds, is_dropped = wins & ~deletes, wins[partner]
        if self.lacking and not deletes.all():
            raise self.lacking
        counts = Counter(
            inserted=int((adds & (np.bincount(partner, minlength=len(adds)) == 0)).sum()),
            updated=int(adds[partner].sum()),
            deleted=int((is_dropped & deletes[partner]).sum()),
        )
        added = changes if adds.all() else changes.take(np.flatnonzero(adds))
        return Outcome(added, Batch.concat(places).take(np.flatnonzero(is_dropped)), counts)

    def _deletes(self, changes: Batch) -> Array:
        if self.delete is None:
            return np.zeros(len(changes), bool)
        try:
            flags = conform(changes.columns[self.delete], np.dtype(bool))
        except ValueError as error:
            name = self.schema.fields[self.delete]
            raise InputError(f"Column {name!r} must be boolean to delete by: {error}.") from error
        found: Array = flags.fill_null(False).to_numpy(zero_copy_only=False)
        return found

    def _one_for_each_key(self, changes: Batch, repeated: Array, index: HashIndex) -> Batch:
        """Return each key's change with the highest version. Raise if that isn't one change."""
        if self.latest is None:
            cause = f"Some keys have more than one change: {self._keys(changes, repeated)}."
            remedy = Phrase("pass {} to name the column whose highest value wins", Option("latest"))
            raise ValidationError(Message(cause, remedy, "drop the repeats"))
        found = index.table.probe(index.encoder.encode(changes)).start
        (versions,) = self.order.comparable([changes.columns[self.latest]], found)
        numbered = Batch([versions, pa.array(np.arange(len(changes)))], len(changes))
        versions, rows = sort_batch(numbered, [self._version], [True]).columns
        changes = changes.take(rows.to_numpy())
        highest, _ = HashIndex(changes, KeyEncoder(self.domains)).table.distinct()
        keys = Batch([*changes.columns[: self.schema.width], versions], len(changes))
        domains = domains_for(keys, keys, [("the key", "the key")] * len(keys.columns))
        index = HashIndex(keys.take(highest), KeyEncoder(domains))
        winners = index.table.probe(index.encoder.encode(keys)).start
        tied = np.setdiff1d(np.flatnonzero(winners >= 0), highest, assume_unique=True)
        self._require_equal(changes, tied, highest[winners[tied]])
        return changes.take(highest)

    def _require_equal(self, changes: Batch, rows: Array, others: Array) -> None:
        """Raise unless each of these rows equals the other at its position."""
        both, count = changes.take(np.concatenate([rows, others])), len(rows)
        table = self.table_of(both).append_column("", pa.array(self._deletes(both)))
        columns = list(map(contiguous, table.columns))

        def are_equal(start: int, stop: int) -> bool:
            return all(_are_same(x[start:stop], x[count + start : count + stop]) for x in columns)

        start, stop = 0, count
        if are_equal(start, stop):
            return
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (middle, stop) if are_equal(start, middle) else (start, middle)
        cause = (
            f"The key {self._keys(changes, rows[start:stop])} has changes that differ, but tie for "
            f"the highest {self._version}."
        )
        raise ValidationError(
            Message(cause, "drop all but one", "give them different values there")
        )

    def _are_newer(self, stored: Batch, versions: Batch) -> Array:
        """Return a mask of the stored rows whose version is above that of their change."""
        if (nulls := _nulls_in(stored, [self.schema.width])) is not None:
            keys = self._keys(stored, nulls)
            cause = f"Some stored rows have a null {self._version}, at the keys {keys}."
            remedy = Phrase("upsert those keys once without {}", Option("latest"))
            raise ValidationError(Message(cause, remedy))
        both = [*versions.columns, stored.columns[self.schema.width]]
        versions, theirs = (
            Batch([x], len(stored)) for x in self.order.comparable(both, np.arange(len(stored)))
        )
        names = [(self._version, "the stored one")]
        encoder = KeyEncoder(domains_for(versions, theirs, names))
        ours, own, ranks = encoder.learn(
            versions, theirs, sort_batch(theirs, names[0][1:]), ordered=True
        )
        is_newer: Array = count_not_above(own, ranks) > count_not_above(ours, ranks)
        return is_newer

    @property
    def _version(self) -> str:
        return repr(self.schema.fields[self.latest or 0])

    def _keys(self, batch: Batch, rows: Array) -> str:
        keys = (format_key(batch.key(int(row), self.schema.width)) for row in rows[:_SHOWN_KEYS])
        return ", ".join(keys) + (", ..." if len(rows) > _SHOWN_KEYS else "")


def _are_same(ours: pa.Array, theirs: pa.Array) -> bool:
    """Return whether two arrays of one type are equal, where NaN equals NaN at any depth."""
    if ours.equals(theirs):
        return True
    if not ours.is_null().equals(theirs.is_null()):
        return False
    if pa.types.is_floating(ours.type):
        first, second = (x.to_numpy(zero_copy_only=False) for x in (ours, theirs))
        return np.array_equal(first, second, equal_nan=True)
    if pa.types.is_dictionary(ours.type):
        return _are_same(ours.dictionary_decode(), theirs.dictionary_decode())
    if isinstance(ours.type, pa.BaseExtensionType):
        return _are_same(ours.storage, theirs.storage)
    if pa.types.is_struct(ours.type):
        return all(map(_are_same, ours.flatten(), theirs.flatten()))
    if not pa.types.is_nested(ours.type):
        return False
    lengths, items = zip(items_of(ours), items_of(theirs), strict=True)
    return np.array_equal(*lengths) and _are_same(*items)


def _nulls_in(batch: Batch, positions: Iterable[int]) -> Array | None:
    """Return the rows that have a null in any of these columns, or None if there are none."""
    columns = batch.select(list(positions))
    nulls = key_hashes(columns.columns)[1] if count_null_keys(columns) else None
    return None if nulls is None else np.flatnonzero(nulls)


def _no_places() -> Batch:
    return Batch([pa.array([], pa.int64())] * 2, 0)
