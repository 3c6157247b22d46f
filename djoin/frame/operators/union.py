"""The operator that gives the partitions of several inputs in turn, inside their own tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from djoin.frame.exec.measured import measured
from djoin.frame.exec.rows import Rows
from djoin.frame.operators.base import Description, Properties, Requirement, RowOperator
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.stream import Stream
from djoin.observe.outline import OutlineStep
from djoin.plan.logical import ColumnId


@dataclass(frozen=True, eq=False, kw_only=True)
class UnionExec(RowOperator):
    """All of the inputs' rows. ``sources`` has, for each input, what gives each of the columns."""

    sources: Sequence[Sequence[ColumnId]]

    @property
    def properties(self) -> Properties:
        inputs = [operator.properties for operator in self.inputs]
        return Properties(
            sum(x.partitions for x in inputs),
            is_repeatable=all(x.is_repeatable for x in inputs),
            build_bytes=sum(x.build_bytes for x in inputs),
        )

    def requirements(self) -> Sequence[Requirement]:
        return ()

    def stream(self, tasks: TaskBuilder) -> Stream:
        batches = []
        for operator, columns in zip(self.inputs, self.sources, strict=True):
            assert isinstance(operator, RowOperator)
            batches += operator.stream(tasks).batches(columns)
        meter = tasks.meter(self.step)
        return Stream([measured(meter, Rows.of, self.columns, batch) for batch in batches])

    def describe(self) -> Description:
        step = OutlineStep(self.step, "concat", self.rows)
        return Description(f"concat: {self.rows_text()}", steps=[step])
