"""The store that adds up one run's task records.

A *compute* is one request to a scheduler, such as a call of ``compute`` or ``persist``. A run may
have several, numbered from 1. The user's counters add up over all of them. A join's counters come
from one compute, so that they describe one pass over its inputs. That is the last to run the join,
unless it ran only a part of what an earlier one did.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from djoin.graph import name_of, token_of
from djoin.observe.marks import MarkedRows, Marks
from djoin.observe.metrics import MAX_COUNTERS, JoinTag, Place, TaskRecord
from djoin.observe.outline import OutlineStep, counter_name, is_outline_key, lone_outline
from djoin.observe.summary import (
    Failure,
    JoinSummary,
    PlanSummary,
    StepSummary,
    Summary,
    TaskRow,
    TaskTimes,
)

# Every join shows these counters. The matched and unmatched counts appear only where known.
_ALWAYS_SHOWN = (
    *("left_rows", "right_rows", "output_rows", "left_null_keys", "right_null_keys"),
    *("shuffled_rows", "shuffled_bytes", "broadcast_bytes", "spilled_bytes"),
    *("filtered_rows", "skipped_files", "hot_keys"),
)
_MATCH_COUNTERS = ("left_matched", "left_unmatched", "right_matched", "right_unmatched")
_BUILT_IN = (*_ALWAYS_SHOWN[:3], *_MATCH_COUNTERS, *_ALWAYS_SHOWN[3:])
_MAX_TASK_NAMES = 1000  # Tasks of further names are timed together.


@dataclass(eq=False)
class _GraphRun:
    """The progress of one of djoin's graphs in one compute, and the totals of its steps."""

    planned: int = 0
    done: int = 0
    outline: Sequence[OutlineStep] = ()
    rows: Counter[str] = field(default_factory=Counter)  # By the name of a step or of a counter.
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))


@dataclass
class _Execution:
    """The metrics of one graph of one join, in one compute."""

    tag: JoinTag
    compute: int
    graph: _GraphRun
    counters: Counter[str] = field(default_factory=Counter)
    tasks: list[TaskRow] = field(default_factory=list)
    marked: MarkedRows = field(default_factory=MarkedRows)

    @property
    def start(self) -> float:
        return self.tasks[0].start if self.tasks else 0.0

    def is_part_of(self, other: "_Execution") -> bool:
        """Return whether it ran only some of the partitions that the other did, as a head does."""
        if self.tag.variant == other.tag.variant:
            ours, theirs = (
                {t.partition for t in x.tasks if t.stage == "join"} for x in (self, other)
            )
            return ours < theirs
        return self.tag.partial and not other.tag.partial


def _standing(executions: Iterable[_Execution]) -> _Execution:
    """Return the execution whose counters are the join's."""
    # One compute may run a join under two filters. The one that read more stands for it.
    first, *later = sorted(
        executions, key=lambda e: (e.compute, sum(t.rows_in for t in e.tasks), e.tag.variant)
    )
    for execution in later:
        first = first if execution.is_part_of(first) else execution
    return first


class MetricsStore:
    """The running totals of one run.

    The caller must add each task of a compute exactly once. ``done`` and ``planned`` count all
    of the run's tasks, whether or not they are djoin's.
    """

    def __init__(self) -> None:
        self.done = self.planned = self._computes = 0
        self.abandoned = False
        self._user_counts: Counter[str] = Counter()
        self._overflowed = False
        self._joins: dict[str, list[_Execution]] = {}  # By the tag's id.
        # By the compute, and the graph's token.
        self._graphs: dict[tuple[int, str], _GraphRun] = defaultdict(_GraphRun)
        self._times: dict[str, TaskTimes] = defaultdict(TaskTimes)
        self._failure: tuple[str, str, Place | None] | None = None

    def new_compute(self) -> int:
        """Return the number of the next compute."""
        self._computes += 1
        return self._computes

    def expect(self, compute: int, keys: Iterable[Any]) -> None:
        """Count these tasks as planned."""
        for key in keys:
            self.planned += 1
            if token := token_of(key):
                self._graphs[compute, token].planned += 1

    def add_outlines(self, compute: int, keys: Iterable[Any], value: Callable[[Any], Any]) -> None:
        """Keep the outlines that are among a graph's keys. ``value`` gives a key's constant."""
        for key in filter(is_outline_key, keys):
            self._graphs[compute, str(token_of(key))].outline = value(key) or ()

    def add(
        self, compute: int, key: Any, worker: str, seconds: float, record: TaskRecord | None
    ) -> None:
        """Count a task as done in so many seconds, and add its record if it wrote one."""
        self.done += 1
        if token := token_of(key):
            self._graphs[compute, token].done += 1
        attributed = 0.0 if record is None else self._add_record(compute, worker, record)
        name = name_of(key)
        has_room = name in self._times or len(self._times) < _MAX_TASK_NAMES
        times = TaskTimes(1, max(seconds, attributed), max(0.0, seconds - attributed))
        self._times[name if has_room else "others"].add(times)

    def add_failure(self, key: Any, error: str, place: Place | None) -> None:
        """Note that a task failed for good, with an error of this type."""
        self._failure = error, name_of(key), place

    def _add_record(self, compute: int, worker: str, record: TaskRecord) -> float:
        """Add a task's record to the totals, and return the seconds of its steps."""
        for name, amount in record["counts"].items():
            if name in self._user_counts or len(self._user_counts) < MAX_COUNTERS:
                self._user_counts[name] += amount
            else:
                self._overflowed = True
        executions: dict[str, _Execution] = {}
        for plain_tag, stage, partition, numbers, counters in record["stages"]:
            tag = JoinTag.from_plain(plain_tag)
            execution = executions[tag.id] = self._execution(tag, compute)
            execution.counters.update(counters)
            for name in counters.keys() & _BUILT_IN[:3]:
                execution.graph.rows[counter_name(execution.tag, name)] += counters[name]
            if stage is not None:
                execution.tasks.append(TaskRow(stage, partition, worker, *numbers))
        for join, marks in record["marks"].items():
            executions[join].counters.update(
                executions[join].marked.add([Marks(*x) for x in marks])
            )
        for token, name, rows, seconds in record["steps"]:
            graph = self._graphs[compute, token]
            graph.seconds[name] += seconds
            if rows is not None:
                graph.rows[name] += rows
        return float(sum(seconds for *_, seconds in record["steps"]))

    def _execution(self, tag: JoinTag, compute: int) -> _Execution:
        """Return where to add a join's metrics. A new compute drops those that can't stand."""
        executions = self._joins.setdefault(tag.id, [])
        for execution in executions:
            if (execution.compute, execution.tag.variant) == (compute, tag.variant):
                return execution
        if earlier := [x for x in executions if x.compute < compute]:
            executions[:] = [_standing(earlier), *(x for x in executions if x.compute >= compute)]
        executions.append(_Execution(tag, compute, self._graphs[compute, tag.variant]))
        return executions[-1]

    def plus(self, other: "MetricsStore") -> "MetricsStore":
        """Return a store to summarise a run that computed both locally and on a cluster."""
        both = MetricsStore()
        standing: dict[str, list[_Execution]] = defaultdict(list)
        for store in (self, other):
            both._user_counts.update(store._user_counts)
            both._graphs.update(store._graphs)
            both._failure = store._failure or both._failure
            both.abandoned |= store.abandoned
            for name, times in store._times.items():
                both._times[name].add(times)
            for join, executions in store._joins.items():
                standing[join].append(_standing(executions))
        both._overflowed = (
            self._overflowed or other._overflowed or len(both._user_counts) > MAX_COUNTERS
        )
        for join, found in standing.items():  # The two stores number their computes apart.
            found.sort(key=lambda execution: execution.start)
            both._joins[join] = [found[0] if found[-1].is_part_of(found[0]) else found[-1]]
        return both

    def summary(self) -> Summary:
        user: dict[str, dict[str, int]] = {}
        for key, amount in sorted(self._user_counts.items()):
            group, _, name = key.partition("\0")
            user.setdefault(group, {})[name] = amount
        executions = sorted(map(_standing, self._joins.values()), key=lambda e: e.tag.created)
        plans = self._plans(executions)
        tags = [
            *(e.tag for e in executions),
            *(x.join for _, steps in plans for x in steps if x.join),
        ]
        names = _join_names(tags, user)
        return Summary(
            [_join_summary(e, names[e.tag.id]) for e in executions],
            user,
            self._overflowed,
            [_plan_summary(graph, steps, names) for graph, steps in plans],
            dict(self._times),
            self._named_failure(names),
            self.abandoned,
        )

    def _plans(
        self, executions: Sequence[_Execution]
    ) -> list[tuple[_GraphRun, Sequence[OutlineStep]]]:
        """Return the outlines of these joins, and of the last graph that has yet to finish."""
        under_way = [x for x in self._graphs.values() if x.outline and x.done < x.planned]
        graphs = dict.fromkeys([*(e.graph for e in executions), *under_way[-1:]])
        return [
            *((graph, graph.outline) for graph in graphs if graph.outline),
            *((e.graph, lone_outline(e.tag)) for e in executions if not e.graph.outline),
        ]

    def _named_failure(self, names: Mapping[str, str]) -> Failure | None:
        if self._failure is None:
            return None
        error, task, place = self._failure
        if place is None:
            return Failure(error, f"the task {task}")
        join = names.get(place.join_id, place.join_name or "join")
        return Failure(error, f"{join}, stage {place.stage}, partition {place.partition}")


def _join_summary(execution: _Execution, name: str) -> JoinSummary:
    totals, progress = execution.counters, (execution.graph.done, execution.graph.planned)
    counters = {key: totals[key] for key in _BUILT_IN if key in totals or key in _ALWAYS_SHOWN}
    return JoinSummary(name, execution.tag.plan, counters, list(execution.tasks), progress)


def _plan_summary(
    graph: _GraphRun, steps: Sequence[OutlineStep], names: Mapping[str, str]
) -> PlanSummary:
    def summarised(step: OutlineStep) -> StepSummary:
        rows = graph.rows.get(step.name, graph.rows.get(step.counter))
        join = names[step.join.id] if step.join else None
        return StepSummary(step, join, rows, graph.seconds.get(step.name))

    return PlanSummary(list(map(summarised, steps)), (graph.done, graph.planned))


def _join_names(tags: Iterable[JoinTag], user: Mapping[str, Mapping[str, int]]) -> dict[str, str]:
    """Return a name for each join by its id: its own, numbered if that is already taken."""
    # A join may share a group with the user's counters, unless their names would clash.
    taken = {group for group, counts in user.items() if not counts.keys().isdisjoint(_BUILT_IN)}
    names: dict[str, str] = {}
    for tag in sorted({x.id: x for x in tags}.values(), key=lambda x: (x.name is None, x.created)):
        name, number = (wanted := tag.name or "join"), 1
        while name in taken:
            number += 1
            name = f"{wanted}-{number}"
        taken.add(name)
        names[tag.id] = name
    return names
