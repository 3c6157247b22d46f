"""Views, which are runs cut down to what a page shows.

A view's size doesn't grow with the number of tasks, so the scheduler can keep several.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

from djoin.observe.store import JoinSummary, Summary, TaskRow
from djoin.plan.explain import Plan

_MAX_BARS = 120
_MAX_SLOWEST_TASKS = 5
_MAX_TIMELINE_TASKS = 3000


@dataclass(frozen=True)
class JoinView:
    """What a page shows of one join."""

    name: str
    plan: Plan
    counters: dict[str, int]
    progress: tuple[int, int]  # How many tasks are done, and how many are planned.
    # The ``join`` stage's tasks, by partition, for a bar chart. Where there are too many, the one
    # with the most load stands for its neighbours.
    bars: list[TaskRow]
    median_rows: int  # The median load of all of that stage's tasks.
    slowest: list[TaskRow]


@dataclass(frozen=True)
class RunView:
    """What a page shows of one run. Only the dashboard uses the first three fields."""

    number: int
    started: float
    live: bool
    joins: list[JoinView]
    user_counters: dict[str, dict[str, int]]


@dataclass(frozen=True)
class Timeline:
    """The report's chart of when each worker ran each task.

    A worker has one or more *lanes*, which are lines of the chart. A lane lists tasks that don't
    overlap in time, each after the name of its join.
    """

    start: float
    seconds: float
    lanes: dict[str, list[list[tuple[str, TaskRow]]]]
    stages: list[str]
    left_out: int  # How many of the shortest tasks aren't drawn.


def view_of(
    summary: Summary, number: int = 0, started: float = 0, *, live: bool = False
) -> RunView:
    return RunView(
        number, started, live, list(map(_join_view, summary.joins)), summary.user_counters
    )


def load(task: TaskRow) -> int:
    """Return a task's load: the rows that go in or the rows that come out, whichever are more."""
    return max(task.rows_in, task.rows_out)


def _join_view(join: JoinSummary) -> JoinView:
    tasks = sorted((task for task in join.tasks if task.stage == "join"), key=lambda t: t.partition)
    step = max(1, math.ceil(len(tasks) / _MAX_BARS))
    bars = [max(tasks[i : i + step], key=load) for i in range(0, len(tasks), step)]
    median = sorted(map(load, tasks))[(len(tasks) - 1) // 2] if tasks else 0
    slowest = heapq.nlargest(_MAX_SLOWEST_TASKS, join.tasks, key=lambda task: task.seconds)
    return JoinView(join.name, join.plan, join.counters, join.progress, bars, median, slowest)


def timeline_of(joins: Sequence[JoinSummary]) -> Timeline | None:
    """Lay the joins' longest tasks out in lanes. Return None if no task ran."""
    tasks = [(join.name, task) for join in joins for task in join.tasks]
    if not tasks:
        return None
    start = min(task.start for _, task in tasks)
    seconds = max(task.start + task.seconds for _, task in tasks) - start
    shown = heapq.nlargest(_MAX_TIMELINE_TASKS, tasks, key=lambda pair: pair[1].seconds)
    lanes: dict[str, list[list[tuple[str, TaskRow]]]] = {}
    for name, task in sorted(shown, key=lambda pair: pair[1].start):
        worker_lanes = lanes.setdefault(task.worker, [])
        for lane in worker_lanes:
            _, last = lane[-1]
            if last.start + last.seconds <= task.start + 1e-6:
                lane.append((name, task))
                break
        else:
            worker_lanes.append([(name, task)])
    stages = sorted({task.stage for _, task in tasks}, key=lambda stage: (stage != "join", stage))
    return Timeline(
        start, max(seconds, 1e-6), dict(sorted(lanes.items())), stages, len(tasks) - len(shown)
    )
