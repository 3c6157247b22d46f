"""The operators that end a stream of rows, and those from which a sink puts its work together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.measured import MeasuredSink, measured
from djoin.frame.exec.program import TaskSink
from djoin.frame.operators.base import (
    Description,
    Distribution,
    InPlaceOperator,
    Operator,
    Properties,
    Requirement,
)
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.schema.batch import BatchSchema
from djoin.graph import after
from djoin.observe.outline import OutlineStep
from djoin.plan.scalar.expressions import ColumnRef, Expression


@dataclass(frozen=True, eq=False)
class CollectExec(InPlaceOperator):
    """A batch of some expressions for each partition of the input's rows."""

    expressions: Sequence[Expression]

    def plain_columns(self) -> list[Any] | None:
        """Return the column that each expression is, or None if any must be computed."""
        columns = [x.column for x in self.expressions if isinstance(x, ColumnRef)]
        return columns if len(columns) == len(self.expressions) else None

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        if not (columns := self.plain_columns()):
            return self.row_input().stream(tasks).collect(self.expressions)
        schema = BatchSchema("the frame", columns, [column.dtype for column in columns], 0)
        return list(self.row_input().batches(tasks, schema).batches())


@dataclass(frozen=True, eq=False)
class PartialExec(InPlaceOperator):
    """What a task sink, such as a partial aggregate, makes of each partition of some rows."""

    sink: TaskSink
    step: str

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        rows, meter = self.row_input(), tasks.meter(self.step, counts_rows=False)
        return rows.stream(tasks).into(MeasuredSink(self.sink, meter) if meter else self.sink)


@dataclass(frozen=True, eq=False)
class MapExec(Operator):
    """A function of each partition's number and value, once the inputs are in a distribution.

    With ``extras``, it first gets that partition's own one. If it ``is_shared``, it has tasks of
    its own, so that several operators can read it.
    """

    name: str
    func: Callable[..., Any]
    distribution: Distribution | None = None
    extras: Sequence[Any] = ()
    is_shared: bool = False

    @property
    def properties(self) -> Properties:
        if self.distribution:
            return Properties(self.distribution.partitions())
        return Properties(self.inputs[0].properties.partitions)

    def requirements(self) -> Sequence[Requirement]:
        return (
            [Requirement(range(len(self.inputs)), self.distribution)] if self.distribution else []
        )

    def stage(self) -> str:
        return self.name

    def describe(self) -> Description:
        return Description(steps=[] if self.is_shared else [OutlineStep(self.name, self.name)])

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        graph, nodes = tasks.new_part(), []
        meter = None if self.is_shared else tasks.meter(self.name, counts_rows=False)
        for i, value in enumerate(tasks.values(*self.inputs)):
            func = partial(self.func, self.extras[i]) if self.extras else self.func
            if self.is_shared:
                nodes.append(graph.add(graph.task(self.name, i, func, i, value)))
            else:
                nodes.append(measured(meter, func, i, value))
        return nodes


@dataclass(frozen=True, eq=False)
class ValuesExec(InPlaceOperator):
    """Some values that the plan holds, one for each partition."""

    items: Sequence[Any]

    @property
    def properties(self) -> Properties:
        return Properties(len(self.items))

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        return [Task(None, partial(after, item)) for item in self.items]


@dataclass(frozen=True, eq=False)
class ChainExec(InPlaceOperator):
    """The partitions of all of the inputs, in turn."""

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        return [node for operator in self.inputs for node in tasks.values(operator)]
