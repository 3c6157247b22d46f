"""What the operators of all join strategies share."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.input import BatchInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.program import WorksOnSteps
from djoin.frame.exec.rows import Rows
from djoin.frame.operators.base import Description, RowOperator
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.exchange import ExchangeExec
from djoin.frame.operators.stream import Stream
from djoin.frame.schema.batch import conform_loosely
from djoin.frame.strategies.validation import comparable_objects
from djoin.graph import Graph, after
from djoin.kernels.columns.batch import Batch
from djoin.observe.metrics import JoinTag, StageMetrics, stage
from djoin.observe.outline import join_step
from djoin.plan.describe import describe
from djoin.plan.logical import ColumnId
from djoin.plan.spec import LEFT, SIDES, ByTime, ByValues, JoinSpec, Side
from djoin.plan.strategies import JoinChoice


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinExec(RowOperator):
    """The base of a join. ``keys``, ``made`` and ``moved`` are as in the logical plan.

    ``template`` is the joiner, but for what it must know of the graph. ``on`` names the keys.
    """

    template: FrameJoiner
    choice: JoinChoice
    on: str
    keys: Sequence[Sequence[ColumnId]]
    made: Mapping[ColumnId, Mapping[Side, ColumnId]]
    moved: bool

    @property
    def spec(self) -> JoinSpec:
        return self.template.spec

    @cached_property
    def sides(self) -> Sequence[RowOperator]:
        """The left and the right input, below any exchange."""
        found = (x.inputs if isinstance(x, ExchangeExec) else [x] for x in self.inputs)
        return [side for sides in found for side in sides if isinstance(side, RowOperator)]

    @cached_property
    def tag(self) -> JoinTag:
        """The join's identity, with the plan by which it will run."""
        tag, rows = self.template.tag, (*(side.rows for side in self.sides), self.rows)
        plan = replace(describe(self.spec, self.choice, self.on), _created=tag.created)
        return replace(tag, plan=plan, expected_rows=rows)

    @property
    def defers(self) -> bool:
        """Whether the tasks leave a check, or some rows, to the end of the last partition."""
        spec = self.spec
        return spec.is_gated or (isinstance(spec.match, ByTime) and spec.unique[LEFT])

    @property
    def has_untyped_keys(self) -> bool:
        return any(domain.kind is None for domain in self.template.domains)

    def read_twice(self, side: Side) -> Collection[int]:
        """Return the partitions of a side that it samples or checks before it joins them."""
        return range(self.sides[side].properties.partitions if self.has_untyped_keys else 0)

    def joiner(self, tasks: TaskBuilder) -> FrameJoiner:
        tag = replace(self.tag, variant=tasks.graph.token, partial=tasks.picked)
        return tasks.once((tag.id, "joiner"), lambda: replace(self.template, tag=tag))

    def graph(self, tasks: TaskBuilder) -> Graph:
        """Return the join's part of the graph. Several joins are numbered as they were made."""
        made = sorted(x.template.tag.created for x in tasks.operators if isinstance(x, JoinExec))
        number = made.index(self.template.tag.created) + 1
        graph = tasks.graph.owned_by(self.template.tag.id)
        return graph.within(str(number)) if len(made) > 1 else graph

    def input(self, tasks: TaskBuilder, side: Side) -> BatchInput:
        """Return a side's partitions. Any work on one that is read twice is done once."""

        def held() -> BatchInput:
            rows, twice = self.side_batches(tasks, side), self.read_twice(side)
            transport = self.choice.transport
            if rows.is_stored:
                # A local scheduler may make any of them before a sample ends, and spills nothing.
                may_pile_up = twice and transport.most_held is not None and not rows.is_repeatable
                twice = range(len(rows) if may_pile_up else 0)
            return rows.holding(self.graph(tasks), f"input-{side}", twice, transport)

        return tasks.once((self.tag.id, side), held)

    def side_batches(self, tasks: TaskBuilder, side: Side) -> BatchInput:
        return self.sides[side].batches(tasks, self.template.schemas[side])

    def stream_of(self, tasks: TaskBuilder, outputs: Sequence[GraphNode]) -> Stream:
        """Return the stream of the batches that the join's tasks give."""
        if self.has_untyped_keys:
            inputs = [self.input(tasks, side) for side in SIDES]
            comparable = comparable_objects(self.graph(tasks), self.template.domains, inputs)
            outputs = [Task(None, after, output, comparable) for output in outputs]
        convert = self.joined_rows()
        return Stream([Task(None, convert.of, x) for x in outputs], last_join=self.joiner(tasks))

    def joined_rows(self) -> "JoinedRows":
        return JoinedRows(self.template.tag.id, self.columns, frozenset(self.made))

    def stage(self) -> str:
        return f"{self.choice.strategy.name}-join"

    def described(self, how: str = "", notes: Sequence[str] = ()) -> Description:
        words = [self.tag.plan._heading + how, *notes]
        test = self.template.test if isinstance(self.spec.match, ByValues) else None
        if band := test.band if test else ():
            words.append(f"searches a band of {' and '.join(map(str, band))}")
        if self.moved:
            words.append("moved")
        text = ", ".join([*words, self.rows_text()])
        step = join_step(self.tag, self.properties.partitions)
        return Description(text, steps=[step], notable=bool(band))


@dataclass(frozen=True)
class JoinedRows(WorksOnSteps):
    """The step from a join's batch to ``Rows``. A column that it ``made`` gets its own type."""

    join_id: str
    columns: Sequence[ColumnId]
    made: Collection[ColumnId]

    def step_names(self) -> Iterable[str]:
        return [self.join_id]

    def of(self, batch: Batch) -> Rows:
        values = [
            conform_loosely(found, column.dtype) if column in self.made else found
            for column, found in zip(self.columns, batch.columns, strict=True)
        ]
        return Rows.of(self.columns, Batch(values, len(batch)))


def settle(joiner: FrameJoiner, own: Batch, deferred: Deferred) -> Batch:
    """Return the last partition, with the rows that all tasks deferred. Make their checks too."""
    output = replace(joiner.output, defers=False)
    with stage(joiner.tag, "settle", 0) as metrics:
        settled = output.partition(joiner.settle(deferred, metrics), metrics)
        Deferred.merge([deferred, *metrics.deferred]).require_enough_matched(joiner.spec)
        whole: Batch = output.partition([own, settled], StageMetrics(tracked=False))
        return whole
