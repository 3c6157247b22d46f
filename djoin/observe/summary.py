"""The totals of a run, as its store gives them to ``Run`` and to the pages."""

from dataclasses import dataclass, field
from typing import NamedTuple

from djoin.observe.outline import OutlineStep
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

    name: str
    plan: Plan
    counters: dict[str, int]
    tasks: list[TaskRow]
    progress: tuple[int, int]  # How many of its graph's tasks are done, and how many are planned.


class StepSummary(NamedTuple):
    """A step of a plan with its true rows and its time, each None until a task reports it."""

    step: OutlineStep
    join: str | None  # The join's name, if the step is one.
    rows: int | None
    seconds: float | None


@dataclass(frozen=True)
class PlanSummary:
    """The steps of one graph, which is a pipeline or a join on its own."""

    steps: list[StepSummary]
    progress: tuple[int, int]


@dataclass
class TaskTimes:
    """The time of all finished tasks of one name, and the part of it that no step accounts for."""

    count: int = 0
    seconds: float = 0.0
    unattributed: float = 0.0

    def add(self, other: "TaskTimes") -> None:
        self.count += other.count
        self.seconds += other.seconds
        self.unattributed += other.unattributed


class Failure(NamedTuple):
    """A task's error: the name of its type, and where it was raised."""

    error: str
    place: str

    def __str__(self) -> str:
        return f"{self.error} in {self.place}"


@dataclass(frozen=True)
class Summary:
    """The totals of a run: its joins in order of creation, and the user's counters by group."""

    joins: list[JoinSummary] = field(default_factory=list)
    user_counters: dict[str, dict[str, int]] = field(default_factory=dict)
    overflowed: bool = False  # The user's counters are more than MAX_COUNTERS.
    plans: list[PlanSummary] = field(default_factory=list)
    times: dict[str, TaskTimes] = field(default_factory=dict)  # By the tasks' name.
    failure: Failure | None = None
    abandoned: bool = False  # The run ended without a result that was asked for.

    def counters(self) -> dict[str, dict[str, int]]:
        """Return the joins' counters and the user's together, by group."""
        groups = {join.name: dict(join.counters) for join in self.joins}
        for group, counts in self.user_counters.items():
            groups.setdefault(group, {}).update(counts)
        return groups
