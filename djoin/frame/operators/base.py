"""What every operator of a physical plan states: its properties, its needs, and its tasks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from djoin.compat.tasks import GraphNode
from djoin.frame.exec.input import BatchInput
from djoin.frame.operators.stream import Stream
from djoin.frame.schema.batch import BatchSchema
from djoin.observe.outline import OutlineStep
from djoin.plan.describe import counted
from djoin.plan.logical import ColumnId

if TYPE_CHECKING:
    from djoin.frame.operators.builder import TaskBuilder


@dataclass(frozen=True)
class Properties:
    """What is known about an operator's output.

    Attributes
    ----------
    hashed_by
        If all rows but those of hot keys lie in the partition of a key's hash: for each column of
        that key, the columns that hold it.
    is_repeatable
        Whether a rerun is sure to give each partition's rows in the same order.
    build_bytes
        The size of the broadcast sides that its tasks hold.
    """

    partitions: int
    hashed_by: Sequence[Collection[ColumnId]] = ()
    is_repeatable: bool = False
    build_bytes: int = 0


class Distribution(ABC):
    """A way for rows to lie over partitions, which an operator may require of its inputs."""

    @abstractmethod
    def partitions(self) -> int:
        """Return how many partitions the rows then have."""

    @abstractmethod
    def add_exchange(self, tasks: TaskBuilder, inputs: Sequence[Operator]) -> list[GraphNode]:
        """Add the tasks that move the inputs' rows, and return what each partition receives."""


class Requirement(NamedTuple):
    """A required distribution of some neighbouring inputs together, by their positions."""

    positions: Sequence[int]
    distribution: Distribution


class Description(NamedTuple):
    """An operator's line and notes in ``explain``, and its steps on a run's pages.

    Those pages hold no literal. A tree is shown only if it has something ``notable``.
    """

    text: str = ""
    notes: Sequence[str] = ()
    steps: Sequence[OutlineStep] = ()
    notable: bool = False


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    """The base of the nodes of a physical plan."""

    inputs: tuple[Operator, ...]

    @property
    @abstractmethod
    def properties(self) -> Properties:
        """What is known about its output."""

    @abstractmethod
    def requirements(self) -> Sequence[Requirement]:
        """Return where it needs its inputs' rows. ``insert_exchanges`` brings them there."""

    @abstractmethod
    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        """Add its tasks, and return a node for each partition, to nest in the task that uses it."""

    def row_input(self) -> RowOperator:
        """Return the first input, which must be one that gives rows."""
        assert isinstance(self.inputs[0], RowOperator)
        return self.inputs[0]

    def describe(self) -> Description:
        return Description()

    def outline(self, tasks: TaskBuilder) -> Sequence[OutlineStep]:
        """Return its steps on a run's pages, with anything that they say of other operators."""
        return self.describe().steps

    def stage(self) -> str:
        """Return what to call the last tasks of a plan, if this is its topmost operator to say."""
        return ""


@dataclass(frozen=True, eq=False)
class InPlaceOperator(Operator):
    """The base of the operators that take each of their inputs' partitions where it lies."""

    @property
    def properties(self) -> Properties:
        return Properties(sum(operator.properties.partitions for operator in self.inputs))

    def requirements(self) -> Sequence[Requirement]:
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class RowOperator(Operator):
    """The base of the operators that give rows, which later steps take on in the same task.

    ``columns`` are those that it gives, in order of their numbers. ``rows`` is how many are
    expected, and ``step`` is what its tasks report their rows and time under.
    """

    columns: Sequence[ColumnId]
    rows: int | None
    step: str

    @abstractmethod
    def stream(self, tasks: TaskBuilder) -> Stream:
        """Add the tasks that its partitions wait for, and return those partitions."""

    def values(self, tasks: TaskBuilder) -> list[GraphNode]:
        return self.stream(tasks).batches(self.columns)

    def batches(self, tasks: TaskBuilder, schema: BatchSchema) -> BatchInput:
        """Return its partitions as batches of some of its columns."""
        return self.stream(tasks).as_input(schema, self.properties.is_repeatable)

    def streamed_input(self) -> int | None:
        """Return the position of the input whose tasks it runs in, if there is one."""
        return None

    def rows_text(self) -> str:
        if self.rows is None:
            return "rows unknown"
        return f"about {counted(round(float(f'{self.rows:.2g}')), 'row')}"


def walk(root: Operator) -> Iterator[Operator]:
    """Give every operator of a plan once, each before its inputs, and left before right."""
    stack, seen = [root], set()
    while stack:
        if (operator := stack.pop()) not in seen:
            seen.add(operator)
            yield operator
            stack.extend(reversed(operator.inputs))


def transformed(root: Operator, change: Callable[[Operator], Operator]) -> Operator:
    """Return the plan with a function applied to each operator, from the leaves up."""
    done: dict[Operator, Operator] = {}

    def visit(operator: Operator) -> Operator:
        if operator not in done:  # An input that two operators share stays shared.
            inputs = tuple(map(visit, operator.inputs))
            same = inputs == operator.inputs
            done[operator] = change(operator if same else replace(operator, inputs=inputs))
        return done[operator]

    return visit(root)


def listed(names: Collection[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, names)))
