"""Views, which are runs cut down to what a page shows.

A view's size doesn't grow with the number of tasks, so the scheduler can keep several.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from djoin.graph import name_of
from djoin.observe.state import RunState
from djoin.observe.summary import JoinSummary, PlanSummary, Summary, TaskRow, TaskTimes
from djoin.plan.explain import Plan

_MAX_BARS = 256
_MAX_LISTED = 5  # The rows of a table of tasks.
# A partition or a task stands out if it is this many times the mean of the others, and not tiny.
_OUTLIER_RATIO, _FEWEST_SKEWED_ROWS, _FEWEST_STRAGGLER_SECONDS = 3, 100, 2


class Bar(NamedTuple):
    """One or more neighbouring partitions, with the least and the most rows among them."""

    first: int
    last: int
    least: int
    most: int
    is_hot: bool


@dataclass(frozen=True)
class Partitions:
    """The chart of a join's rows by partition. Rows are those in or those out, whichever are more.

    A partition whose task hasn't finished has no bar, and isn't in any of the numbers.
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


@dataclass(frozen=True)
class JoinView:
    """What a page shows of one join."""

    name: str
    plan: Plan
    counters: dict[str, int]
    progress: tuple[int, int]  # How many tasks are done, and how many are planned.
    partitions: Partitions | None
    slowest: list[TaskRow]
    span: tuple[float, float] | None  # When its first task began, and when its last one ended.


class RunningTask(NamedTuple):
    """A task that a worker is running. A straggler has the mean time of its like in ``usual``."""

    name: str
    partition: int | None
    worker: str
    seconds: float
    usual: float | None


@dataclass(frozen=True)
class RunView:
    """What a page shows of one run."""

    number: int  # Its number on the dashboard.
    state: RunState
    plans: list[PlanSummary]
    joins: list[JoinView]
    user_counters: dict[str, dict[str, int]]
    times: TaskTimes  # Of all finished tasks.
    unattributed: list[tuple[str, TaskTimes]]  # The tasks with the most such time, by name.
    running: list[RunningTask]  # The oldest ones.
    running_count: int


def view_of(
    summary: Summary,
    state: RunState,
    number: int = 0,
    running: Sequence[tuple[Any, str, float]] = (),
) -> RunView:
    """Return a run's view. ``running`` has the key, the worker and the seconds of such tasks."""
    total = TaskTimes()
    for times in summary.times.values():
        total.add(times)
    notable = (x for x in summary.times.items() if x[1].unattributed > total.seconds / 100)
    tasks = [_running_task(*task, summary.times) for task in running]
    return RunView(
        number,
        state.with_tasks(summary),
        summary.plans,
        list(map(_join_view, summary.joins)),
        summary.user_counters,
        total,
        heapq.nlargest(_MAX_LISTED, notable, key=lambda pair: pair[1].unattributed),
        heapq.nlargest(_MAX_LISTED, tasks, key=lambda x: (x.usual is not None, x.seconds)),
        len(tasks),
    )


def _running_task(
    key: Any, worker: str, seconds: float, finished: Mapping[str, TaskTimes]
) -> RunningTask:
    name = name_of(key)
    partition = key[-1] if isinstance(key, tuple) and isinstance(key[-1], int) else None
    usual = finished[name].seconds / finished[name].count if name in finished else math.inf
    straggles = seconds > max(_FEWEST_STRAGGLER_SECONDS, _OUTLIER_RATIO * usual)
    return RunningTask(name, partition, worker, seconds, usual if straggles else None)


def _join_view(join: JoinSummary) -> JoinView:
    tasks, span = join.tasks, None
    if tasks:
        span = min(x.start for x in tasks), max(x.start + x.seconds for x in tasks)
    partitions = _partitions(task for task in tasks if task.stage == "join")
    slowest = heapq.nlargest(_MAX_LISTED, tasks, key=lambda task: task.seconds)
    return JoinView(join.name, join.plan, join.counters, join.progress, partitions, slowest, span)


def _partitions(tasks: Iterable[TaskRow]) -> Partitions | None:
    rows: Counter[int] = Counter()
    for task in tasks:
        rows[task.partition] += max(task.rows_in, task.rows_out)
    if not rows:
        return None
    ((largest, most),), total, count = rows.most_common(1), rows.total(), max(rows) + 1
    mean = (total - most) / (len(rows) - 1) if len(rows) > 1 else most
    hot = max(_OUTLIER_RATIO * mean, _FEWEST_SKEWED_ROWS)
    per_bar, bars = math.ceil(count / _MAX_BARS), []
    for first in range(0, count, per_bar):
        group = range(first, min(first + per_bar, count))
        if found := [rows[i] for i in group if i in rows]:
            bars.append(Bar(first, group[-1], min(found), max(found), max(found) > hot))
    empty = list(rows.values()).count(0)
    return Partitions(bars, count, per_bar, largest, most, total, mean, empty, most > hot)
