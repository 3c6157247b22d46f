"""The physical plan of an upsert, and its tasks.

If the table has buckets and the upsert's key includes theirs, the changes go to their buckets. One
task for each then resolves them and rewrites the files that lose rows. A bucket with no changes
isn't read.

Otherwise a key may be in any file. So the changes and the stored keys are shuffled by key, and
resolved. A second shuffle brings the outcomes to the tasks that rewrite: one for each bucket, or
with no buckets, one for each file and a few for the new rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from djoin.errors import LayoutError
from djoin.frame.exec.validation import PLACE_AGAIN, misplaced_row
from djoin.frame.operators.base import Operator
from djoin.frame.operators.exchange import Scattered, Split
from djoin.frame.operators.functions import ChainExec, MapExec, ValuesExec
from djoin.frame.writing.changes import Outcome, Resolver
from djoin.frame.writing.rewriting import Dropped, Piece, Rewriter, Rewritten
from djoin.frame.writing.stored_keys import KeyCast
from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import format_key
from djoin.messages import Message
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Field
from djoin.plan.strategies import Transport
from djoin.runtime.memory import budget
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.spill import buffered
from djoin.shuffle.rerun_check import require_same_keys

# The channels of the two exchanges. New rows go in the first, and what is about stored rows apart.
_NEW, _STORED = range(2)


class Placement(NamedTuple):
    """A partitioner, and the positions in a batch of the columns that it goes by."""

    partitioner: Partitioner
    positions: Sequence[int]

    def split(self, batch: Batch, channel: int = 0) -> list[Block]:
        keys, count = batch.select(self.positions), self.partitioner.n
        require_same_keys(keys.columns)
        return Block.split(batch, self.partitioner._partition_ids(keys) + channel * count, count)


class TaskResult(NamedTuple):
    """What one task of an upsert did. ``bucket`` is the one whose rows it compared, if any."""

    rewritten: Rewritten
    counts: Counter[str]
    bucket: int | None = None


@dataclass(frozen=True)
class Upserter:
    """The steps that an upsert's tasks take.

    ``by_key`` brings a key's changes together, and ``buckets`` is the table's layout, if it has
    one. ``fields`` and ``dtypes`` are the stored key and version. A column that is new is None.
    """

    cast: KeyCast
    resolver: Resolver
    rewriter: Rewriter
    by_key: Placement
    buckets: Placement | None
    fields: Sequence[Field | None]
    dtypes: Sequence[Dtype]

    def split_changes(self, source: int, changes: Batch) -> list[Block]:
        changes = self.cast.batch(changes, self.resolver.schema.fields)
        self.resolver.require_keys(changes)
        return self.by_key.split(changes)

    def stored_keys(self, piece: Piece) -> Batch:
        """Read a piece as ``Resolver`` takes stored rows."""
        fields = [field for field in self.fields if field is not None]
        batch = piece.rows.read(fields, self.dtypes[: len(fields)])
        absent = [pa.nulls(len(batch), pa.int64())] * (len(self.fields) - len(fields))
        places = np.full(len(batch), piece.number), np.arange(len(batch))
        return Batch([*batch.columns, *absent, *map(pa.array, places)], len(batch))

    def split_stored(self, source: int, piece: Piece) -> list[Block]:
        return self.by_key.split(self.stored_keys(piece), _STORED)

    def in_bucket(
        self, pieces: Sequence[Piece], bucket: int, changes: ReceivedShards
    ) -> TaskResult:
        """Resolve a bucket's changes and apply them."""
        counts, dropped = Counter[str](), Dropped()

        def added() -> Iterator[Batch]:
            for outcome in self.resolver.outcomes(changes, map(self._placed_keys, pieces)):
                counts.update(outcome.counts)
                dropped.add(outcome.dropped)
                yield outcome.added

        rows = buffered(added(), budget(self.resolver.resources).target_bytes // 2)
        if not counts:  # The bucket has no changes.
            return TaskResult(Rewritten(), counts)
        return TaskResult(self._apply(bucket, pieces, rows, dropped), counts, bucket)

    def _placed_keys(self, piece: Piece) -> Batch:
        batch, (partitioner, positions) = self.stored_keys(piece), self.by_key
        keys = batch.select(positions)
        if found := misplaced_row(keys, partitioner, piece.bucket, nulls_equal=False):
            cause = (
                f"{piece.rows.file.path} is in bucket {piece.bucket}, but holds the key "
                f"{format_key(found[0])} of bucket {found[1]}."
            )
            raise LayoutError(Message(cause, "write the table again from its source", *PLACE_AGAIN))
        return batch

    def resolve(self, index: int, received: ReceivedShards) -> Outcome | None:
        """Resolve the changes against the stored keys."""
        stored, changes = received.of(_STORED), received.of(_NEW)
        found = list(self.resolver.outcomes(changes, (shard for _, shard in stored)))
        if not found:
            return None
        added, dropped, counts = zip(*found, strict=True)
        return Outcome(Batch.concat(added), Batch.concat(dropped), sum(counts, Counter()))

    def split_added(self, count: int, source: int, outcome: Outcome | None) -> list[Block]:
        """Send new rows to their buckets or, with none, each source's to one of the last tasks."""
        if outcome is None or not len(outcome.added):
            return []
        if self.buckets:
            return self.buckets.split(outcome.added)
        return Block.split(outcome.added, count - self.by_key.partitioner.n + source, count)

    def apply(self, pieces: Sequence[Piece], number: int, received: ReceivedShards) -> TaskResult:
        """Apply outcomes: their added rows, and the places of the stored rows that they drop."""
        added, places, dropped = received.of(_NEW), received.of(_STORED), Dropped()
        for _, batch in places:
            dropped.add(batch)
        return TaskResult(self._apply(number, pieces, added, dropped), Counter())

    def _apply(
        self, number: int, pieces: Sequence[Piece], added: ReceivedShards, dropped: Dropped
    ) -> Rewritten:
        files = {piece.file for piece in pieces if piece.number in dropped.masks}
        if not (files or any(len(batch) for _, batch in added)):
            return Rewritten()
        return self.rewriter.write_again(
            number,
            [piece for piece in pieces if piece.file in files],
            dropped.masks,
            (self.resolver.table_of(batch) for _, batch in added if len(batch)),
        )


@dataclass(frozen=True)
class UpsertPlan:
    """An upsert's steps, the fields of the changes, and the pieces that each rewriting task has."""

    fields: Sequence[Field]
    upserter: Upserter
    groups: Sequence[Sequence[Piece]]
    transport: Transport

    @property
    def is_by_bucket(self) -> bool:
        return self.upserter.by_key is self.upserter.buckets

    def operator(self, changes: Operator) -> Operator:
        """Return the physical plan, each of whose values is a ``TaskResult``."""
        upserter, groups, transport = self.upserter, self.groups, self.transport
        splits: list[tuple[str, Split]] = [("split", upserter.split_changes)]
        if self.is_by_bucket:
            by_bucket = Scattered(splits, len(groups), transport)
            return MapExec((changes,), "upsert", upserter.in_bucket, by_bucket, groups)
        pieces = sorted((piece for group in groups for piece in group), key=lambda x: x.number)
        count = upserter.by_key.partitioner.n
        by_key = Scattered([("split-stored", upserter.split_stored), *splits], count, transport)
        outcomes = MapExec(
            (ValuesExec((), pieces), changes), "resolve", upserter.resolve, by_key, is_shared=True
        )
        group_of = np.zeros(len(pieces), np.int64)
        for number, group in enumerate(groups):
            group_of[[piece.number for piece in group]] = number
        splits = [
            ("split-added", partial(upserter.split_added, len(groups))),
            ("split-dropped", partial(_split_dropped, group_of, len(groups))),
        ]
        back = Scattered(splits, len(groups), transport)
        applied = MapExec((outcomes, outcomes), "upsert", upserter.apply, back, groups)
        return ChainExec((applied, MapExec((outcomes,), "counts", _counted)))


def _split_dropped(groups: Any, count: int, source: int, outcome: Outcome | None) -> list[Block]:
    if outcome is None:
        return []
    ids = groups[outcome.dropped.columns[0].to_numpy()]
    return Block.split(outcome.dropped, ids + _STORED * count, count)


def _counted(index: int, outcome: Outcome | None) -> TaskResult:
    return TaskResult(Rewritten(), outcome.counts if outcome else Counter())
