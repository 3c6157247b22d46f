"""Views, which are runs cut down to what a page shows.

A view's size doesn't grow with the number of tasks, so the scheduler can keep several.
"""

import heapq
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from djoin.observe.state import RunState
from djoin.observe.summary import JoinSummary, PlanSummary, Summary, TimedTask
from djoin.plan.explain import Plan

_MAX_BARS = 256
LISTED_TASKS = 5  # The rows of a table of tasks.
# A partition or a task stands out if it is this many times the mean of the others, and not tiny.
_OUTLIER_RATIO, _FEWEST_SKEWED_ROWS, _FEWEST_STRAGGLER_SECONDS = 3, 100, 2


class Bar(NamedTuple):
    """One or more neighbouring partitions, with the least and the most rows among them.

    Those are None until one of them has been counted.
    """

    first: int
    last: int
    least: int | None
    most: int | None
    is_hot: bool
    is_running: bool


@dataclass(frozen=True)
class Partitions:
    """The chart of a join's rows by partition. Rows are those in or those out, whichever are more.

    A partition is in the numbers once its task has finished, or has run for a second.
    """

    bars: list[Bar]
    count: int  # The length of the axis.
    per_bar: int
    largest: int  # The number of the partition that has the most rows.
    most: int
    total: int
    mean_of_others: float
    empty: int
    is_skewed: bool
    running: list[int]  # The partitions whose rows are those so far.


@dataclass(frozen=True)
class JoinView:
    """What a page shows of one join."""

    name: str
    plan: Plan
    counters: dict[str, int]
    partitions: Partitions | None


class RunningTask(NamedTuple):
    """A task that a worker is running. ``usual`` is the mean time of its group's finished tasks.

    ``joins`` has the partition and the rows of each join that it has reached, by the join's id.
    """

    name: str
    partition: int | None
    worker: str
    seconds: float
    usual: float | None
    joins: Mapping[str, tuple[int, int]]

    @property
    def is_straggler(self) -> bool:
        usual = math.inf if self.usual is None else self.usual
        return self.seconds > max(_FEWEST_STRAGGLER_SECONDS, _OUTLIER_RATIO * usual)

    @property
    def rows(self) -> int | None:
        return max((rows for _, rows in self.joins.values()), default=None)


@dataclass(frozen=True, eq=False)
class RunView:
    """What a page shows of one run. Most fields are as in its ``Summary``."""

    number: int  # Its number on the dashboard.
    state: RunState
    progress: tuple[int, int]
    plans: list[PlanSummary]
    unshown: tuple[int, float]
    joins: list[JoinView]
    user_counters: dict[str, dict[str, int]]
    slowest: list[TimedTask]
    running: list[RunningTask]  # The stragglers, and then the oldest.
    running_count: int

    @property
    def seconds(self) -> float:
        """The time of all finished tasks."""
        return sum(plan.seconds for plan in self.plans) + self.unshown[1]

    @property
    def subject(self) -> str:
        """A few words that tell the run from others of its name."""
        steps = [step for plan in self.plans for step in plan.steps]
        joins = [f"{x.join}: {x.title.rpartition(':')[0]}" for x in steps if x.join]
        others = [x.title for x in steps if not x.is_dasks and x.title != "result"]
        more = f", and {len(joins) - 1} more" if len(joins) > 1 else ""
        return next(iter(joins or others), "") + more


def view_of(
    summary: Summary, state: RunState, number: int = 0, running: Sequence[RunningTask] = ()
) -> RunView:
    """Return a run's view."""
    return RunView(
        number,
        state.with_tasks(summary),
        summary.progress,
        summary.plans,
        summary.unshown,
        [JoinView(x.name, x.plan, x.counters, _partitions(x, running)) for x in summary.joins],
        summary.user_counters,
        summary.tasks[:LISTED_TASKS],
        heapq.nlargest(LISTED_TASKS, running, key=lambda x: (x.is_straggler, x.seconds)),
        len(running),
    )


def _partitions(join: JoinSummary, running: Sequence[RunningTask]) -> Partitions | None:
    rows: Counter[int] = Counter()
    for task in (task for task in join.tasks if task.stage == "join"):
        rows[task.partition] += max(task.rows_in, task.rows_out)
    under_way = dict(task.joins[join.id] for task in running if join.id in task.joins)
    rows.update(under_way)
    if not rows:
        return None
    ((largest, most),), total = rows.most_common(1), rows.total()
    count = max(join.partitions, max(rows) + 1)
    mean = (total - most) / (len(rows) - 1) if len(rows) > 1 else most
    hot = max(_OUTLIER_RATIO * mean, _FEWEST_SKEWED_ROWS)
    per_bar, bars = math.ceil(count / _MAX_BARS), []
    for first in range(0, count, per_bar):
        group = range(first, min(first + per_bar, count))
        found = [rows[i] for i in group if i in rows]
        ends = min(found, default=None), max(found, default=None)
        is_running = not under_way.keys().isdisjoint(group)
        bars.append(Bar(first, group[-1], *ends, any(x > hot for x in found), is_running))
    numbers = largest, most, total, mean, list(rows.values()).count(0)
    return Partitions(bars, count, per_bar, *numbers, most > hot, sorted(under_way))
