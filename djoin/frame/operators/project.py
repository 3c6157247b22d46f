"""The operators that add a column to their input's rows, inside that input's tasks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from djoin.frame.exec.program import Context, FusedStep
from djoin.frame.exec.rows import Origin, Rows
from djoin.frame.operators.base import Description, Properties, Requirement, RowOperator
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.literals import with_given, with_step_inputs
from djoin.frame.operators.stream import Stream
from djoin.plan.logical import ColumnId
from djoin.plan.scalar.expressions import Expression, can_fail


@dataclass(frozen=True, eq=False, kw_only=True)
class FusedExec(RowOperator):
    """The base of an operator that is one more step in the tasks of its one input."""

    @property
    def properties(self) -> Properties:
        return self.inputs[0].properties

    def requirements(self) -> Sequence[Requirement]:
        return ()

    def streamed_input(self) -> int | None:
        return 0


@dataclass(frozen=True, eq=False, kw_only=True)
class ProjectExec(FusedExec):
    """The rows with one more column, which is computed when it is read, or now if that can fail."""

    column: ColumnId
    expression: Expression

    def stream(self, tasks: TaskBuilder) -> Stream:
        (expression,), inputs = with_step_inputs(tasks, [self.expression])
        return self.row_input().stream(tasks).then(_ProjectStep(self.column, expression), *inputs)

    def describe(self) -> Description:
        return Description(f"assign {self.column}")


@dataclass(frozen=True, eq=False, kw_only=True)
class RowNumbersExec(FusedExec):
    """The rows with their position in their partition, plus ``spacing`` times its number."""

    column: ColumnId
    spacing: int

    def stream(self, tasks: TaskBuilder) -> Stream:
        return self.row_input().stream(tasks).then(_NumberingStep(self.column, self.spacing))


@dataclass(frozen=True)
class _ProjectStep(FusedStep):
    column: ColumnId
    expression: Expression

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        expression = with_given(self.expression, inputs)
        if can_fail(expression):
            return [rows.beside(Origin({self.column: rows.values(expression)}, len(rows)))]
        return [rows.with_column(self.column, expression)]


@dataclass(frozen=True)
class _NumberingStep(FusedStep):
    column: ColumnId
    spacing: int

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        start = context.index * self.spacing + context.numbered[self.column]
        numbers = pa.array(start + np.arange(len(rows)))
        context.numbered[self.column] += len(rows)
        return [rows.beside(Origin({self.column: numbers}, len(rows)))]
