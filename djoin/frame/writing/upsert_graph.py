"""The tasks of an upsert.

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
import pandas as pd
import pyarrow as pa

from djoin.compat.expr import Node, Operand, input_of
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LayoutError
from djoin.frame.exec.validation import misplaced_row
from djoin.frame.expr.inputs import join_input
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.writing.changes import Outcome, Resolver
from djoin.frame.writing.rewriting import Dropped, Piece, Rewriter, Rewritten
from djoin.frame.writing.stored_keys import KeyCast
from djoin.graph import Graph, after, task_name
from djoin.kernels.columns.arrays import Dtype
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import format_key
from djoin.plan.partitioners import Partitioner
from djoin.plan.spec import Field
from djoin.plan.strategies import Transport
from djoin.runtime.memory import budget
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.spill import buffered


class Placement(NamedTuple):
    """A partitioner, and the positions in a batch of the columns that it goes by."""

    partitioner: Partitioner
    positions: Sequence[int]

    def split(self, batch: Batch) -> dict[int, Batch]:
        ids = self.partitioner._partition_ids(batch.select(self.positions))
        return batch.split(ids, self.partitioner.n)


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

    def split_changes(self, changes: Batch) -> dict[int, Batch]:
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

    def split_stored(self, piece: Piece) -> dict[int, Batch]:
        return self.by_key.split(self.stored_keys(piece))

    def in_bucket(
        self, bucket: int, pieces: Sequence[Piece], changes: ReceivedShards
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
            raise LayoutError(
                f"{piece.rows.file.path} is in bucket {piece.bucket}, but holds the key "
                f"{format_key(found[0])} of bucket {found[1]}. Write the table again."
            )
        return batch

    def resolve(self, sources: int, received: ReceivedShards) -> Outcome | None:
        """Resolve the changes, which come from the first so many sources, against the rest."""
        changes, stored = _cut(received, sources)
        found = list(self.resolver.outcomes(changes, (shard for _, shard in stored)))
        if not found:
            return None
        added, dropped, counts = zip(*found, strict=True)
        return Outcome(Batch.concat(added), Batch.concat(dropped), sum(counts, Counter()))

    def split_added(self, own: int, outcome: Outcome | None) -> dict[int, Batch]:
        if outcome is None or not len(outcome.added):
            return {}
        return self.buckets.split(outcome.added) if self.buckets else {own: outcome.added}

    def apply(
        self, number: int, pieces: Sequence[Piece], sources: int, received: ReceivedShards
    ) -> TaskResult:
        """Apply outcomes, whose added rows come from the first so many sources."""
        (added, places), dropped = _cut(received, sources), Dropped()
        for _, batch in places:
            dropped.add(batch)
        return TaskResult(self._apply(number, pieces, added, dropped), Counter())

    def _apply(
        self, number: int, pieces: Sequence[Piece], added: ReceivedShards, dropped: Dropped
    ) -> Rewritten:
        files = {piece.file for piece in pieces if piece.number in dropped.masks}
        if not (files or added.shards):
            return Rewritten()
        return self.rewriter.write_again(
            number,
            [piece for piece in pieces if piece.file in files],
            dropped.masks,
            (self.resolver.table_of(batch) for _, batch in added if len(batch)),
        )


def _cut(received: ReceivedShards, sources: int) -> tuple[ReceivedShards, ReceivedShards]:
    first = [pair for pair in received.shards if pair[0] < sources]
    return ReceivedShards(first), ReceivedShards(received.shards[len(first) :])


@dataclass(eq=False, repr=False)
class UpsertPlan(Operand):
    """An upsert's steps, and the pieces that each rewriting task has.

    ``given`` is the schema of the changes before their keys are cast.
    """

    given: BatchSchema
    upserter: Upserter
    groups: Sequence[Sequence[Piece]]
    transport: Transport

    @property
    def is_by_bucket(self) -> bool:
        return self.upserter.by_key is self.upserter.buckets


class Upsert(Node, operands=["frame", "plan"]):
    """An upsert of a frame, behind an optimizer barrier. Each partition is a ``TaskResult``."""

    plan: UpsertPlan

    def output_meta(self) -> pd.DataFrame:
        return pd.DataFrame()

    def output_name(self, token: str) -> str:
        return task_name("upsert", token)

    def output_count(self) -> int:
        plan = self.plan
        return len(plan.groups) + (0 if plan.is_by_bucket else plan.upserter.by_key.partitioner.n)

    def build_tasks(self, token: str) -> dict[Any, Task]:
        graph, plan, upserter = Graph(token), self.plan, self.plan.upserter
        batches = join_input(input_of(input_of(self)), plan.given).batches()
        sources = [graph.task("split", i, upserter.split_changes, x) for i, x in enumerate(batches)]
        outputs: list[GraphNode] = []
        if plan.is_by_bucket:
            for i, shards in enumerate(
                all_to_all(graph, sources, len(plan.groups), plan.transport)
            ):
                outputs.append(Task(None, partial(upserter.in_bucket, i, plan.groups[i]), shards))
        else:
            outputs = self._by_key(graph, sources)
        for i, output in enumerate(outputs):
            graph.add(Task((self.output_name(token), i), after, output))
        return graph.tasks

    def _by_key(self, graph: Graph, changes: Sequence[Task]) -> list[GraphNode]:
        plan, upserter = self.plan, self.plan.upserter
        pieces = sorted((x for group in plan.groups for x in group), key=lambda x: x.number)
        keys = [
            graph.task("split-stored", x.number, partial(upserter.split_stored, x)) for x in pieces
        ]
        count = upserter.by_key.partitioner.n
        outcomes = [
            graph.add(graph.task("resolve", i, upserter.resolve, len(changes), received))
            for i, received in enumerate(
                all_to_all(graph, [*changes, *keys], count, plan.transport)
            )
        ]
        groups = np.zeros(len(pieces), np.int64)
        for number, group in enumerate(plan.groups):
            groups[[piece.number for piece in group]] = number
        added = [
            graph.task("split-added", i, upserter.split_added, len(plan.groups) - count + i, x)
            for i, x in enumerate(outcomes)
        ]
        split = partial(_split_dropped, groups, len(plan.groups))
        dropped = [graph.task("split-dropped", i, split, x) for i, x in enumerate(outcomes)]
        received = all_to_all(
            graph.within("back"), added + dropped, len(plan.groups), plan.transport
        )
        return [
            *(
                Task(None, partial(upserter.apply, i, plan.groups[i], count), x)
                for i, x in enumerate(received)
            ),
            *(Task(None, _counted, outcome) for outcome in outcomes),
        ]


def _split_dropped(groups: Any, count: int, outcome: Outcome | None) -> dict[int, Batch]:
    if outcome is None:
        return {}
    return outcome.dropped.split(groups[outcome.dropped.columns[0].to_numpy()], count)


def _counted(outcome: Outcome | None) -> TaskResult:
    return TaskResult(Rewritten(), outcome.counts if outcome else Counter())
