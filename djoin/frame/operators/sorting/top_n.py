"""The reduction to the first or last rows of a sort, where each task passes on only that many."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from djoin.frame.exec.measured import measured
from djoin.frame.exec.rows import Rows
from djoin.frame.operators.base import Description, Properties, Requirement, RowOperator
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.exchange import Gathered
from djoin.frame.operators.sorting.keys import Ordering, keys_text
from djoin.frame.operators.stream import Stream
from djoin.kernels.columns.arrays import Column
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection
from djoin.kernels.compiled import Array
from djoin.kernels.sort.ranges import range_partition_ids, sort_batch
from djoin.observe.metrics import StageMetrics
from djoin.observe.outline import OutlineStep
from djoin.plan.logical import ColumnId, SortKey

_SAMPLED_ROWS = 4096


@dataclass(frozen=True)
class TopRows:
    """The task sink of a top-N. Its batches have the ordering's values, and then the columns."""

    columns: Sequence[ColumnId]
    ordering: Ordering
    count: int
    from_end: bool

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        partials, keys = [], self.ordering.expressions
        for rows in map(self._candidates, blocks):
            # The other columns are gathered only for the rows that may win.
            best = rows.take(RowSelection(self._best(list(map(rows.values, keys)), len(rows))))
            columns = [*map(best.values, keys), *map(best.column, self.columns)]
            partials.append(Batch(columns, len(best)))
        return self.merge(partials)

    def merge(self, partials: Sequence[Batch]) -> Batch:
        batch, width = Batch.concat(partials), len(self.ordering.expressions)
        return batch.take(self._best(batch.columns[:width], len(batch)))

    def finish(self, merged: Batch) -> Rows:
        width = len(self.ordering.expressions)
        return Rows.of(self.columns, Batch(merged.columns[width:], len(merged)))

    def _candidates(self, rows: Rows) -> Rows:
        """Drop the rows whose first key is beyond that of a sample's own top rows."""
        size, ordering = max(_SAMPLED_ROWS, 8 * self.count), self.ordering
        if len(rows) < 4 * size or not (ordering.leading and self.count):
            return rows
        width = ordering.leading
        keys = Batch(list(map(rows.values, ordering.expressions[:width])), len(rows))
        sample = keys.take(np.arange(0, len(rows), len(rows) // size))
        sample = sort_batch(sample, ordering.names[:width], ordering.descending[:width])
        if self.from_end:
            edge = sample.key(len(sample) - self.count, width)
        else:  # Rows that tie with the edge are dropped, so it must be beyond the last to win.
            last = sample.key(self.count - 1, width)
            edge = sample.key(min(len(sample) - 1, 2 * self.count), width)
            if edge == last:
                return rows
        is_after = range_partition_ids(keys, [edge], ordering.descending[:width]) > 0
        return rows.take(RowSelection(np.flatnonzero(is_after == self.from_end)))

    def _best(self, keys: Sequence[Column], length: int) -> Array:
        """Return the numbers of the rows to keep, in the order of a stable sort by some keys."""
        numbers: Array = np.arange(length)
        if keys:
            names, descending = self.ordering.names, self.ordering.descending
            numbered = Batch([*keys, pa.array(numbers)], length)
            ordered = sort_batch(numbered, names[: len(keys)], descending[: len(keys)])
            numbers = ordered.columns[-1].to_numpy()
        return numbers[max(0, length - self.count) :] if self.from_end else numbers[: self.count]


@dataclass(frozen=True, eq=False, kw_only=True)
class TopNExec(RowOperator):
    """The one partition that a tree of tasks makes from each partition's top rows."""

    keys: Sequence[SortKey]
    top: TopRows

    @property
    def properties(self) -> Properties:
        return Properties(1)

    def requirements(self) -> Sequence[Requirement]:
        return [Requirement([0], Gathered("top-n", self.top.merge))]

    def stream(self, tasks: TaskBuilder) -> Stream:
        (merged,) = tasks.values(*self.inputs)
        return Stream([measured(tasks.meter(self.step), self.top.finish, merged)])

    def stage(self) -> str:
        return "top-n"

    def describe(self) -> Description:
        end = f"{'last' if self.top.from_end else 'first'} {self.top.count:,}"
        text, title = (f"{end} by {keys}" if keys else end for keys in keys_text(self.keys))
        step = OutlineStep(self.step, title, self.rows)
        return Description(f"{text}, fused", steps=[step], notable=True)
