"""The operator that gives a result the number of partitions that its call promised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from dask.sizeof import sizeof

from djoin.compat.tasks import List, Task
from djoin.frame.operators.base import Description, Properties, Requirement, RowOperator
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.stream import Stream
from djoin.graph import after
from djoin.kernels.columns.batch import Batch
from djoin.plan.describe import counted
from djoin.plan.resources import Resources
from djoin.runtime.limits import require_groups_fit
from djoin.storage.source import empty_batch


@dataclass(frozen=True, eq=False, kw_only=True)
class CoalesceExec(RowOperator):
    """The rows in ``count`` partitions. Neighbours are concatenated, or empty ones are added.

    Given ``resources``, the rows are groups, and it raises before gathering too many of them.
    """

    count: int
    resources: Resources | None

    @property
    def properties(self) -> Properties:
        return Properties(self.count, build_bytes=self.inputs[0].properties.build_bytes)

    def requirements(self) -> Sequence[Requirement]:
        return ()

    def stream(self, tasks: TaskBuilder) -> Stream:
        stream, count = self.row_input().stream(tasks), self.count
        if len(stream.sources) == count:
            return stream
        nodes = stream.batches(self.columns)
        if len(nodes) > count:
            graph = tasks.new_part()
            refs = [graph.add(graph.task("coalesce", i, after, x)) for i, x in enumerate(nodes)]
            edges = list(pairwise(len(refs) * i // count for i in range(count + 1)))
            nodes = [Task(None, Batch.concat, List(*refs[start:stop])) for start, stop in edges]
            if self.resources:
                sizes = [graph.add(graph.task("weigh", i, sizeof, x)) for i, x in enumerate(refs)]
                for i, (start, stop) in enumerate(edges):
                    own = Task(None, sum, List(*sizes[start:stop]))
                    check = graph.task("weight", i, require_groups_fit, own, self.resources)
                    nodes[i] = Task(None, after, nodes[i], graph.add(check))
        nodes += [Task(None, empty_batch, [x.dtype for x in self.columns])] * (count - len(nodes))
        return replace(Stream.of(self.columns, nodes), last_join=stream.last_join)

    def describe(self) -> Description:
        is_idle = self.count == self.inputs[0].properties.partitions
        return Description("" if is_idle else f"into {counted(self.count, 'partition')}")
