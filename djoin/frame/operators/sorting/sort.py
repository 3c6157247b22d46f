"""The sort of a pipeline's rows, into ranges of their first key that are found as it runs.

The sample is of the keys with the lowest hashes, each with its number of rows. So the boundaries
depend on neither the order nor the partitions of the input, and a rerun finds the same ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import BatchInput
from djoin.frame.exec.measured import Meter
from djoin.frame.exec.rows import Rows
from djoin.frame.exec.sorting import Sorter
from djoin.frame.operators.base import (
    Description,
    Distribution,
    Operator,
    Properties,
    Requirement,
    RowOperator,
)
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.sorting.keys import Ordering, keys_text
from djoin.frame.operators.stream import Stream
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.aggregate.groups import group_hashes, groups_by_values
from djoin.kernels.aggregate.reductions import group_sums
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import Key
from djoin.kernels.sort.ranges import quantile_boundaries, range_partition_ids
from djoin.observe.outline import OutlineStep
from djoin.plan.describe import counted
from djoin.plan.logical import ColumnId, SortKey
from djoin.plan.resources import Resources
from djoin.plan.strategies import Transport
from djoin.runtime.limits import require_partition_fits
from djoin.runtime.memory import make_room
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.rerun_check import require_same_keys

_KEYS_PER_RANGE = 100  # Enough that a range is within about a tenth of its fair share.
_FEW_ROWS = 10_000
_KEY_BYTES_PER_ROW = 24  # About what a task needs to hash or to route a key.


@dataclass(frozen=True, eq=False, kw_only=True)
class SortExec(RowOperator):
    """The rows in order, in ``count`` partitions.

    The input's batches have the values of the keys' ``Ordering``, and then the ``columns``.
    """

    keys: Sequence[SortKey]
    count: int
    transport: Transport
    resources: Resources

    @property
    def properties(self) -> Properties:
        return Properties(self.count)

    @property
    def _sorter(self) -> Sorter:
        ordering = Ordering.of(self.keys)
        dtypes = [x.dtype for x in (*ordering.expressions, *self.columns)]
        fields = [*ordering.names, *self.columns]
        return Sorter(BatchSchema("", fields, dtypes, len(ordering.names)), ordering.descending)

    def requirements(self) -> Sequence[Requirement]:
        cutter = _RangeCutter(self._sorter, Ordering.of(self.keys).leading, self.count, _FEW_ROWS)
        return [Requirement([0], _SampledRanges(cutter, self.transport))]

    def stream(self, tasks: TaskBuilder) -> Stream:
        sort = partial(_sorted, self._sorter, self.columns, self.resources, tasks.meter(self.step))
        sources = [Task(None, sort, received) for received in tasks.values(*self.inputs)]
        return Stream(sources, guard=partial(require_partition_fits, resources=self.resources))

    def stage(self) -> str:
        return "sort"

    def describe(self) -> Description:
        text, title = (f"sort by {keys}" for keys in keys_text(self.keys))
        step = OutlineStep(self.step, title, self.rows)
        return Description(f"{text}: {counted(self.count, 'partition')}", (), [step], notable=True)


def _sorted(
    sorter: Sorter,
    columns: Sequence[ColumnId],
    resources: Resources,
    meter: Meter | None,
    received: ReceivedShards,
) -> Iterator[Rows]:
    for part in sorter.in_parts(received, resources):
        batch = Batch(part.columns[sorter.schema.width :], len(part))
        yield meter.call(Rows.of, columns, batch) if meter else Rows.of(columns, batch)


@dataclass(frozen=True)
class _RangeCutter:
    """The steps that cut rows into ``count`` ranges of their first ``width`` columns."""

    sorter: Sorter
    width: int
    count: int
    few_rows: int

    @property
    def _descending(self) -> Sequence[bool]:
        return (self.sorter.descending or ())[: self.width]

    @property
    def _most_keys(self) -> int:
        """The size above which a sample lacks some of the keys."""
        return max(_KEYS_PER_RANGE * self.count, self.few_rows)

    def sample(self, batch: Batch) -> Batch:
        make_room(_KEY_BYTES_PER_ROW * len(batch))
        weights = pa.array(np.ones(len(batch), np.int64))
        return self.merge([Batch([*batch.columns[: self.width], weights], len(batch))])

    def merge(self, samples: Sequence[Batch]) -> Batch:
        sample = Batch.concat(samples)
        hashes = group_hashes(sample.columns[: self.width])
        ordered = np.sort(hashes)
        distinct = ordered[1:][ordered[1:] != ordered[:-1]]
        if len(distinct) > (most := self._most_keys):
            sample = sample.take(np.flatnonzero(hashes < distinct[most]))
        groups = groups_by_values(sample.columns[: self.width], len(sample))
        weights = group_sums(sample.columns[-1], groups.ids, len(groups.first_rows))
        keys = sample.first_columns(self.width).take(groups.first_rows)
        return Batch([*keys.columns, weights], len(keys))

    def boundaries(self, sample: Batch) -> list[Key]:
        # Few rows all stay in the first partition, where Dask looks for a ``head``.
        if len(sample) <= self._most_keys and sum(sample.columns[-1].to_numpy()) <= self.few_rows:
            return []
        names = self.sorter.names[: self.width]
        return quantile_boundaries(sample, names, self._descending, self.count, among_nulls=True)

    def split(self, boundaries: Sequence[Key], batch: Batch) -> list[Block]:
        make_room(_KEY_BYTES_PER_ROW * len(batch) + batch.nbytes)
        ids = range_partition_ids(batch.first_columns(self.width), boundaries, self._descending)
        if self.count > 1:
            require_same_keys(batch.columns[: self.width])
        return Block.split(batch, ids, self.count)


@dataclass(frozen=True)
class _SampledRanges(Distribution):
    cutter: _RangeCutter
    transport: Transport

    def partitions(self) -> int:
        return self.cutter.count

    def add_exchange(self, tasks: TaskBuilder, inputs: Sequence[Operator]) -> list[GraphNode]:
        graph, cutter, batches = tasks.exchange_part(inputs), self.cutter, tasks.values(*inputs)
        boundaries: GraphNode = ()
        if cutter.count > 1:
            rows = BatchInput(cutter.sorter.schema, len(batches), lambda _, i: batches[i], False)
            batches = rows.holding(graph, "unsorted", range(len(rows)), self.transport).batches()
            samples = [graph.task("sample", i, cutter.sample, x) for i, x in enumerate(batches)]
            sample = graph.nested_fold("merge-samples", cutter.merge, graph.side_by_side(samples))
            boundaries = graph.add(graph.task("boundaries", 0, cutter.boundaries, sample))
        splits = [
            graph.task("split", i, cutter.split, boundaries, x) for i, x in enumerate(batches)
        ]
        return all_to_all(graph, splits, cutter.count, self.transport)
