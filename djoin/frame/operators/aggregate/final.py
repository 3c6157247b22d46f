"""The operator of a final aggregate, whose input's values are partial aggregates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from djoin.compat.tasks import Task
from djoin.frame.exec.measured import Meter
from djoin.frame.exec.rows import Rows
from djoin.frame.operators.aggregate.aggregator import Aggregator
from djoin.frame.operators.base import Description, Properties, Requirement, RowOperator, listed
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.exchange import Gathered, Scattered
from djoin.frame.operators.stream import Stream
from djoin.kernels.columns.batch import Batch
from djoin.observe.outline import OutlineStep
from djoin.plan.describe import counted
from djoin.plan.resources import Resources
from djoin.plan.strategies import Transport
from djoin.runtime.limits import require_groups_fit
from djoin.shuffle.exchange.shards import ReceivedShards


@dataclass(frozen=True, eq=False, kw_only=True)
class FinalAggregateExec(RowOperator):
    """The groups in ``count`` partitions, by the hash of their keys.

    Without a ``transport`` they are sure to be few, and a tree of tasks merges them into one.
    """

    aggregator: Aggregator
    count: int
    transport: Transport | None
    resources: Resources

    @property
    def properties(self) -> Properties:
        return Properties(self.count, [{key} for key in self.aggregator.keys])

    def requirements(self) -> Sequence[Requirement]:
        if self.transport is None:
            return [Requirement([0], Gathered("aggregate", self.aggregator.merge))]
        split = "partial-aggregate", partial(self.aggregator.split, self.count)
        return [Requirement([0], Scattered([split], self.count, self.transport))]

    def stream(self, tasks: TaskBuilder) -> Stream:
        finish = partial(_finished, self.aggregator, self.resources, tasks.meter(self.step))
        sources = [Task(None, finish, value) for value in tasks.values(*self.inputs)]
        return Stream(sources, guard=partial(require_groups_fit, resources=self.resources))

    def stage(self) -> str:
        return "aggregate"

    def describe(self) -> Description:
        keys, measures = listed(self.aggregator.keys), self.aggregator.measures.values()
        totals = [f"{x.function}({x.input or ''})" for x in measures if "row" not in x.function]
        title = f"group by {keys}" if totals else f"distinct by {keys}"
        title = title if keys else "total"
        where = "fused" if self.transport is None else counted(self.count, "partition")
        text = f"{title}: {', '.join([*totals, where])}"
        return Description(text, steps=[OutlineStep(self.step, title, self.rows)], notable=True)


def _finished(
    aggregator: Aggregator, resources: Resources, meter: Meter | None, value: Batch | ReceivedShards
) -> Iterator[Rows]:
    parts: Iterable[Batch] = (
        [value] if isinstance(value, Batch) else aggregator.merged(value, resources)
    )
    for part in parts:
        yield meter.call(aggregator.finish, part) if meter else aggregator.finish(part)
