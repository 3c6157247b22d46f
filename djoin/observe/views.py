"""A run cut down to what a page shows. Its size doesn't grow with the tasks."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

from djoin.observe.store import JoinSummary, Summary, TaskRow
from djoin.plan.explain import Plan

_MOST_BARS = 120
_SLOWEST = 5
_MOST_TIMED_TASKS = 3000


@dataclass(frozen=True)
class JoinView:
    name: str
    plan: Plan
    counters: dict[str, int]
    progress: tuple[int, int]
    bars: list[TaskRow]  # The join tasks by partition. Of close neighbours, the largest.
    median_rows: int
    slowest: list[TaskRow]


@dataclass(frozen=True)
class RunView:
    number: int
    started: float
    live: bool
    joins: list[JoinView]
    user_counters: dict[str, dict[str, int]]


@dataclass(frozen=True)
class Timeline:
    """Each worker's tasks, with their join, in lanes within which none overlap."""

    start: float
    seconds: float
    lanes: dict[str, list[list[tuple[str, TaskRow]]]]
    stages: list[str]
    left_out: int


def view_of(summary: Summary, number: int = 0, started: float = 0, live: bool = False) -> RunView:
    return RunView(
        number, started, live, list(map(_join_view, summary.joins)), summary.user_counters
    )


def load(task: TaskRow) -> int:
    """The rows that make a task heavy, whether they go in or come out."""
    return max(task.rows_in, task.rows_out)


def _join_view(join: JoinSummary) -> JoinView:
    joined = sorted(
        (task for task in join.tasks if task.stage == "join"), key=lambda t: t.partition
    )
    step = max(1, math.ceil(len(joined) / _MOST_BARS))
    bars = [max(joined[i : i + step], key=load) for i in range(0, len(joined), step)]
    median = sorted(map(load, joined))[(len(joined) - 1) // 2] if joined else 0
    slowest = heapq.nlargest(_SLOWEST, join.tasks, key=lambda task: task.seconds)
    return JoinView(join.name, join.plan, join.counters, join.progress, bars, median, slowest)


def timeline_of(joins: Sequence[JoinSummary]) -> Timeline | None:
    tasks = [(join.name, task) for join in joins for task in join.tasks]
    if not tasks:
        return None
    start = min(task.start for _, task in tasks)
    seconds = max(task.start + task.seconds for _, task in tasks) - start
    shown = heapq.nlargest(_MOST_TIMED_TASKS, tasks, key=lambda pair: pair[1].seconds)
    lanes: dict[str, list[list[tuple[str, TaskRow]]]] = {}
    for name, task in sorted(shown, key=lambda pair: pair[1].start):
        own = lanes.setdefault(task.worker, [])
        free = [
            lane for lane in own if lane[-1][1].start + lane[-1][1].seconds <= task.start + 1e-6
        ]
        if not free:
            own.append([])
        (free or own[-1:])[0].append((name, task))
    stages = sorted({task.stage for _, task in tasks}, key=lambda stage: (stage != "join", stage))
    return Timeline(
        start, max(seconds, 1e-6), dict(sorted(lanes.items())), stages, len(tasks) - len(shown)
    )
