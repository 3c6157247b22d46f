"""The totals of a run, as its stores give them to ``Run`` and to the pages."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from djoin.plan.explain import Plan


class TaskRow(NamedTuple):
    """The metrics of one stage of a join for one partition. It is a row of ``Run.tasks``."""

    stage: str
    partition: int
    worker: str
    start: float
    seconds: float
    rows_in: int
    rows_out: int
    bytes_out: int


@dataclass(frozen=True)
class JoinSummary:
    """The totals of one join, under a name that no other join of the run has."""

    id: str
    name: str
    plan: Plan
    counters: dict[str, int]
    tasks: list[TaskRow]
    partitions: int  # How many the plan gives it, or 0 if that is unknown.


@dataclass
class StepSummary:
    """One line of a compute's tree. Its rows are None until a task reports them.

    ``join`` is the join's name if the step is one, and ``tasks`` are the names of its tasks.
    """

    title: str
    depth: int
    join: str | None = None
    is_dasks: bool = False
    estimate: int | None = None
    rows: int | None = None
    seconds: float = 0.0
    done: int = 0
    planned: int = 0
    tasks: Sequence[str] = ()
    notes: Sequence[str] = ()
    has_failed: bool = False


@dataclass(frozen=True)
class PlanSummary:
    """The steps of one compute. ``is_as_written`` is as in ``Outline``, or None with no join."""

    steps: list[StepSummary]
    is_as_written: bool | None

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)


class TimedTask(NamedTuple):
    """A finished task of any kind, with the seconds of each step that it worked on, in turn."""

    name: str
    partition: int | None
    worker: str
    start: float
    seconds: float
    steps: Sequence[tuple[str, float]]


class Failure(NamedTuple):
    """A task's error: the name of its type, and where it was raised."""

    error: str
    place: str

    def __str__(self) -> str:
        return f"{self.error} in {self.place}" if self.place else self.error


@dataclass(frozen=True)
class Summary:
    """The totals of a run: its joins in order of creation, and the user's counters by group."""

    joins: list[JoinSummary] = field(default_factory=list)
    user_counters: dict[str, dict[str, int]] = field(default_factory=dict)
    overflowed: bool = False  # The user's counters are more than MAX_COUNTERS.
    plans: list[PlanSummary] = field(default_factory=list)
    unshown: tuple[int, float] = (0, 0.0)  # How many computes have no plan here, and their seconds.
    tasks: list[TimedTask] = field(default_factory=list)  # The longest, and the slowest first.
    progress: tuple[int, int] = (0, 0)  # How many tasks are done, and how many are planned.
    failure: Failure | None = None
    cancellation: str | None = None  # Why a result that was asked for was never made.

    def counters(self) -> dict[str, dict[str, int]]:
        """Return the joins' counters and the user's together, by group."""
        groups = {join.name: dict(join.counters) for join in self.joins}
        for group, counts in self.user_counters.items():
            groups.setdefault(group, {}).update(counts)
        return groups
