"""The operator behind ``partition`` and ``sort``: a shuffle of one input by a partitioner.

A task holds one output partition, and sorts it if that is asked for. Rows of one key keep their
order.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from djoin.compat.tasks import GraphNode
from djoin.errors import LayoutError
from djoin.frame.exec.measured import measured
from djoin.frame.exec.sorting import Sorter
from djoin.frame.operators.base import (
    Description,
    Distribution,
    Operator,
    Properties,
    Requirement,
    RowOperator,
    listed,
)
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.exchange import Scattered
from djoin.frame.operators.functions import MapExec
from djoin.frame.operators.stream import Stream
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import format_key
from djoin.kernels.hash.buckets import key_hashes, partition_ids
from djoin.observe.outline import OutlineStep
from djoin.plan.describe import counted
from djoin.plan.logical import ColumnId, Repartitioning
from djoin.plan.partitioners import Partitioner, RangesBySource
from djoin.plan.resources import Resources
from djoin.runtime.limits import require_partition_fits
from djoin.runtime.memory import make_room
from djoin.shuffle.exchange import sparse
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.rerun_check import require_same_keys

PartsFunction = Callable[[int, Iterable[Batch]], Any]  # Of a partition's number and its parts.


@dataclass(frozen=True, eq=False, kw_only=True)
class RepartitionExec(RowOperator):
    """The rows of an input of batches with this ``schema``, laid out as ``target`` says."""

    schema: BatchSchema
    target: Repartitioning

    @property
    def properties(self) -> Properties:
        return Properties(self.target.partitioner.n)

    @property
    def _sorter(self) -> Sorter:
        return Sorter(self.schema, self.target.descending)

    def requirements(self) -> Sequence[Requirement]:
        partitioner, transport = self.target.partitioner, self.target.transport
        if transport is None:
            return [Requirement([0], _FinerBuckets(self.schema.width, partitioner.n))]
        split = partial(_split, self._sorter, partitioner)
        return [Requirement([0], Scattered([("split", split)], partitioner.n, transport))]

    def stream(self, tasks: TaskBuilder) -> Stream:
        whole = partial(_whole, self._sorter, self.target.resources)
        columns: Any = self.schema.fields
        meter = tasks.meter(self.step)
        return Stream.of(columns, [measured(meter, whole, x) for x in tasks.values(*self.inputs)])

    def in_parts(self, columns: Sequence[ColumnId], name: str, func: PartsFunction) -> Operator:
        """Return an operator in this one's place, which never holds all of a partition at once."""
        positions = list(map(self.schema.fields.index, columns))
        apply = partial(_in_parts, self._sorter, self.target.resources, positions, func)
        return MapExec(self.inputs, name, apply, self.requirements()[0].distribution)

    def stage(self) -> str:
        return "partition" if self.target.descending is None else "sort"

    def describe(self) -> Description:
        keys, count = listed(self.schema.keys_only().fields), self.target.partitioner.n
        step = OutlineStep(self.step, f"{self.stage()} by {keys}", self.rows)
        return Description(f"{step.title}: {counted(count, 'partition')}", steps=[step])


def _split(
    sorter: Sorter, partitioner: Partitioner | RangesBySource, source: int, batch: Batch
) -> list[Block]:
    require_same_keys(batch.columns[: sorter.schema.width])
    if isinstance(partitioner, RangesBySource):
        ids = sorter.ids_by_source(partitioner.boundaries, source, batch)
    else:
        ids = partitioner._partition_ids(batch.first_columns(sorter.schema.width))
    return Block.split(batch, ids, partitioner.n)


def _whole(sorter: Sorter, resources: Resources, received: ReceivedShards) -> Batch:
    require_partition_fits(received.nbytes, resources)
    make_room(2 * received.nbytes)
    return sorter.sorted([shard for _, shard in received])


def _in_parts(
    sorter: Sorter,
    resources: Resources,
    positions: Sequence[int],
    func: PartsFunction,
    index: int,
    received: ReceivedShards,
) -> Any:
    return func(index, (part.select(positions) for part in sorter.in_parts(received, resources)))


@dataclass(frozen=True)
class _FinerBuckets(Distribution):
    """Hash buckets whose ``count`` is a multiple of the input's.

    Bucket ``j`` of ``m`` holds exactly the keys of buckets ``j``, ``j + m``, ... of the larger
    count. So each is split into those few, and nothing is shuffled.
    """

    width: int
    count: int

    def partitions(self) -> int:
        return self.count

    def add_exchange(self, tasks: TaskBuilder, inputs: Sequence[Operator]) -> list[GraphNode]:
        graph, batches = tasks.exchange_part(inputs), tasks.values(*inputs)
        destinations = [range(i, self.count, len(batches)) for i in range(len(batches))]
        sources = [
            graph.task("split-bucket", i, _split_bucket, batches[i], self.width, finer)
            for i, finer in enumerate(destinations)
        ]
        return sparse.exchange(graph, sources, destinations, self.count)


def _split_bucket(batch: Batch, width: int, finer: range) -> dict[int, Batch]:
    """Split bucket ``finer.start`` of ``finer.step`` into its buckets of ``finer.stop``."""
    require_same_keys(batch.columns[:width])
    hashes, nulls = key_hashes(batch.columns[:width])
    ids = partition_ids(hashes, finer.stop)
    if nulls is not None:
        ids[nulls] = finer.start
    for row in np.flatnonzero(ids % finer.step != finer.start)[:1].tolist():
        raise LayoutError(
            f"Partition {finer.start} of a side with {finer.step} buckets holds the key "
            f"{format_key(batch.key(row, width))}, which belongs in partition "
            f"{ids[row] % finer.step}. Write or partition that side again."
        )
    return batch.split(ids, finer.stop)
