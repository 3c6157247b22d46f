"""The store that adds up the task records which one scheduler has collected for a run.

A run may have several computes. The user's counters add up over all of them. A join's counters come
from one compute, so that they describe one pass over its inputs. That is the last to run the join,
unless it ran only a part of what an earlier one did.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from djoin.graph import partition_of, token_of
from djoin.observe.compute import Compute, GraphTotals, InputsOf, TaskGroup
from djoin.observe.marks import MarkedRows, Marks
from djoin.observe.metrics import MAX_COUNTERS, JoinTag, Place, TaskRecord
from djoin.observe.outline import Outline, counter_name, lone_join_steps
from djoin.observe.summary import Failure, JoinSummary, PlanSummary, Summary, TaskRow, TimedTask
from djoin.observe.tree import JoinFacts, plan_of
from djoin.plan.spec import SIDES

# Every join shows these counters. The matched and unmatched counts appear only where known.
_ALWAYS_SHOWN = (
    *("left_rows", "right_rows", "output_rows", "left_null_keys", "right_null_keys"),
    *("shuffled_rows", "shuffled_bytes", "broadcast_bytes", "spilled_bytes"),
    *("filtered_rows", "skipped_files", "hot_keys"),
)
_MATCH_COUNTERS = ("left_matched", "left_unmatched", "right_matched", "right_unmatched")
_BUILT_IN = (*_ALWAYS_SHOWN[:3], *_MATCH_COUNTERS, *_ALWAYS_SHOWN[3:])
_MAX_PLANS = 20  # Of a run's computes, only so many get a tree.
MAX_TIMED_TASKS = 20_000


class Attempt(NamedTuple):
    """Where and when a task ran to its end."""

    worker: str
    start: float
    seconds: float


@dataclass
class _Execution:
    """The metrics of one graph of one join, in one compute."""

    tag: JoinTag
    compute: Compute
    graph: GraphTotals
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
    """Return the execution whose counters are the join's, of some that one store has."""
    # One compute may run a join under two filters. The one that read more stands for it.
    return _last_whole(
        sorted(
            executions,
            key=lambda e: (e.compute.number, sum(t.rows_in for t in e.tasks), e.tag.variant),
        )
    )


def _last_whole(executions: Sequence[_Execution]) -> _Execution:
    found = executions[0]
    for execution in executions[1:]:
        found = found if execution.is_part_of(found) else execution
    return found


class _TaskFailure(NamedTuple):
    error: str
    compute: Compute
    group: TaskGroup | None
    place: Place | None


class _Timed(NamedTuple):
    """A finished task. Its first two fields order it among the others."""

    seconds: float
    number: int
    group: TaskGroup
    partition: int | None
    attempt: Attempt
    steps: Sequence[tuple[GraphTotals | TaskGroup, str, float]]


class MetricsStore:
    """The running totals of one run on one scheduler, with its ``timed_tasks`` longest tasks.

    The caller must add each task of a compute exactly once. ``done`` and ``planned`` count all
    of the run's tasks, whether or not they are djoin's.
    """

    def __init__(self, timed_tasks: int = MAX_TIMED_TASKS) -> None:
        self.done = self.planned = 0
        self.cancellation: str | None = None
        self._user_counts: Counter[str] = Counter()
        self._overflowed = False
        self._joins: dict[str, list[_Execution]] = {}  # By the tag's id.
        # A block may submit many single tasks, so the computes with nothing of djoin's are as one.
        self._computes = [Compute(0)]
        self._longest: list[_Timed] = []  # A heap.
        self._timed_tasks = timed_tasks
        self._failure: _TaskFailure | None = None

    def new_compute(self, keys: Iterable[Any]) -> Compute:
        """Return the compute to which to add a new graph with these keys."""
        if any(map(is_djoins, keys)):
            self._computes.append(Compute(len(self._computes)))
            return self._computes[-1]
        return self._computes[0]

    def expect(self, compute: Compute, keys: Sequence[Any], inputs_of: InputsOf) -> None:
        """Count these tasks as planned."""
        self.planned += len(keys)
        compute.expect(keys, inputs_of)

    def add(self, compute: Compute, key: Any, attempt: Attempt, record: TaskRecord | None) -> None:
        """Count a task as done, and add its record if it wrote one."""
        group = compute.group(key)
        steps = self._add_record(compute, group, attempt.worker, record) if record else []
        reported = sum(seconds for *_, seconds in steps)
        seconds = max(attempt.seconds, reported)
        self.done, group.done = self.done + 1, group.done + 1
        group.seconds, group.rest = group.seconds + seconds, group.rest + seconds - reported
        keep = heapq.heappush if len(self._longest) < self._timed_tasks else heapq.heappushpop
        keep(self._longest, _Timed(seconds, self.done, group, partition_of(key), attempt, steps))

    def add_failure(self, compute: Compute, key: Any, error: str, place: Place | None) -> None:
        """Note that a task failed for good, with an error of this type. Its key may be unknown."""
        group = None if key is None else compute.group(key)
        self._failure = _TaskFailure(error, compute, group, place)

    def _add_record(
        self, compute: Compute, group: TaskGroup, worker: str, record: TaskRecord
    ) -> list[tuple[GraphTotals | TaskGroup, str, float]]:
        """Add a task's record to the totals, and return the seconds of each of its steps."""
        for name, amount in (record["counts"] or {}).items():
            if name in self._user_counts or len(self._user_counts) < MAX_COUNTERS:
                self._user_counts[name] += amount
            else:
                self._overflowed = True
        executions: dict[str, _Execution] = {}
        for plain_tag, stage, partition, numbers, counters in record["stages"]:
            execution = executions[plain_tag[0]] = self._execution(plain_tag, compute)
            execution.counters.update(counters)
            for name in counters.keys() & _BUILT_IN[:3]:
                execution.graph.rows[counter_name(execution.tag, name)] += counters[name]
            if stage is not None:
                execution.tasks.append(TaskRow(stage, partition, worker, *numbers))
        for join, marks in record["marks"].items():
            executions[join].counters.update(
                executions[join].marked.add([Marks(*x) for x in marks])
            )
        steps: list[tuple[GraphTotals | TaskGroup, str, float]] = []
        for name, inputs, seconds in record["fused"]:
            fused = compute.group((name,))
            fused.inputs |= dict.fromkeys(inputs)
            fused.planned, fused.done = max(group.planned, fused.done + 1), fused.done + 1
            fused.rest += seconds
            steps.append((fused, "", seconds))
        for token, name, rows, seconds in record["steps"]:
            graph = compute.graph(token)
            if rows is not None:
                graph.rows[name] += rows
            if seconds:
                graph.seconds[name] += seconds
                steps.append((graph, name, seconds))
                group.steps += [] if (graph, name) in group.steps else [(graph, name)]
        return steps

    def _execution(self, plain_tag: Sequence[Any], compute: Compute) -> _Execution:
        """Return where to add a join's metrics. A new compute drops those that can't stand."""
        id_, variant, *_ = plain_tag
        executions = self._joins.setdefault(id_, [])
        for execution in executions:
            if execution.compute is compute and execution.tag.variant == variant:
                return execution
        if earlier := [x for x in executions if x.compute.number < compute.number]:
            later = (x for x in executions if x.compute.number >= compute.number)
            executions[:] = [_standing(earlier), *later]
        tag, graph = JoinTag.from_plain(plain_tag), compute.graph(variant)
        graph.outline = graph.outline or Outline(variant, lone_join_steps(tag))
        executions.append(_Execution(tag, compute, graph))
        return executions[-1]

    def usual_seconds(self, compute: Compute, key: Any) -> float | None:
        """Return the mean time of the finished tasks of a task's group, if there are any."""
        group = compute.group(key)
        return group.seconds / group.done if group.done else None


def is_djoins(key: Any) -> bool:
    """Return whether a task does work of djoin's, also if Dask has fused it with others."""
    return bool(token_of(key)) or "djoin-" in str(key[0] if isinstance(key, tuple) else key)


def summarised(stores: Sequence[MetricsStore], timed_tasks: int) -> Summary:
    """Return a run's totals and so many of its longest tasks, from each scheduler's store."""
    counts, user = Counter[str](), dict[str, dict[str, int]]()
    candidates: dict[str, list[_Execution]] = defaultdict(list)
    for store in stores:
        counts.update(store._user_counts)
        for join, found in store._joins.items():
            candidates[join].append(_standing(found))
    for key, amount in sorted(counts.items()):
        group, _, name = key.partition("\0")
        user.setdefault(group, {})[name] = amount
    # Each store numbers its own computes.
    standing = (_last_whole(sorted(x, key=lambda e: e.start)) for x in candidates.values())
    executions = sorted(standing, key=lambda e: e.tag.created)
    computes = [x for store in stores for x in (*store._computes[1:], store._computes[0])]
    failure = next((x._failure for x in reversed(stores) if x._failure), None)
    shown = _shown(computes, executions, failure)
    names = _join_names([*(e.tag for e in executions), *_planned_joins(shown)], user)
    joins = {e.tag.id: _join_summary(e, names[e.tag.id]) for e in executions}

    def plan(compute: Compute) -> PlanSummary:
        own = {e.tag.id: joins[e.tag.id].counters for e in executions if e.compute is compute}
        failed = None
        if failure and failure.compute is compute:
            failed = failure.place.join_id if failure.place else failure.group
        return plan_of(compute, JoinFacts(names, own), failed)

    unshown = [x for x in computes if x.groups and x not in shown]
    timed = (x for store in stores for x in store._longest)
    longest = heapq.nlargest(timed_tasks, timed, key=lambda task: task.seconds)
    return Summary(
        list(joins.values()),
        user,
        any(store._overflowed for store in stores) or len(counts) > MAX_COUNTERS,
        list(map(plan, shown)),
        (len(unshown), sum(x.seconds for x in unshown)),
        _timed_tasks(longest, names),
        (sum(x.done for x in stores), sum(x.planned for x in stores)),
        failure and _named_failure(failure, names),
        next(filter(None, (store.cancellation for store in stores)), None),
    )


def _planned_joins(computes: Iterable[Compute]) -> list[JoinTag]:
    outlines = (x.outline for compute in computes for x in compute.graphs.values() if x.outline)
    return [step.join for outline in outlines for step in outline.steps if step.join]


def _shown(
    computes: Sequence[Compute], executions: Iterable[_Execution], failure: _TaskFailure | None
) -> list[Compute]:
    """Return the computes that get a tree, which leaves out those whose joins ran again."""
    needed = {*(e.compute for e in executions), *([failure.compute] if failure else [])}
    needed.update([x for x in computes if x.is_under_way][-1:])
    others = [x for x in computes if x.groups and x not in needed and not _planned_joins([x])]
    kept = {*[*others, *(x for x in computes if x in needed)][-_MAX_PLANS:]}
    return [x for x in computes if x in kept]


def _timed_tasks(tasks: Iterable[_Timed], names: Mapping[str, str]) -> list[TimedTask]:
    titles: dict[GraphTotals, dict[str, str]] = {}

    def title(owner: GraphTotals | TaskGroup, step: str) -> str:
        if isinstance(owner, TaskGroup):
            return title(*owner.own_step) if owner.own_step else owner.name
        if owner not in titles:
            steps = owner.outline.steps if owner.outline else ()
            titles[owner] = {x.name: names.get(x.name, x.title) for x in steps}
        return titles[owner].get(step, step)

    found = []
    for seconds, _, group, partition, attempt, steps in tasks:
        own: dict[str, float] = defaultdict(float)
        for owner, step, spent in (*steps, (group, "", seconds - sum(x[-1] for x in steps))):
            own[title(owner, step)] += spent
        attempt = attempt._replace(seconds=seconds)
        found.append(TimedTask(group.name, partition, *attempt, list(own.items())))
    return found


def _named_failure(failure: _TaskFailure, names: Mapping[str, str]) -> Failure:
    error, _, group, place = failure
    if place is None:
        return Failure(error, f"the task {group.name}" if group else "")
    join = names.get(place.join_id, place.join_name or "join")
    return Failure(error, f"{join}, stage {place.stage}, partition {place.partition}")


def _join_summary(execution: _Execution, name: str) -> JoinSummary:
    totals, tag, outline = execution.counters, execution.tag, execution.graph.outline
    assert outline is not None
    # Early filters add to a side's unmatched rows, also if the join itself can't count those.
    unknown = [x for x in SIDES if f"{x}_matched" not in totals] + ["right"] * tag.skips_left_rows
    absent = {f"{side}_{word}" for side in unknown for word in ("matched", "unmatched")}
    if not (outline.is_counted_fully or totals["skipped_files"]):
        absent.add("skipped_files")
    counters = {key: totals[key] for key in _BUILT_IN if key not in absent}
    partitions = max((x.partitions for x in outline.steps if x.name == tag.id), default=0)
    return JoinSummary(tag.id, name, tag.plan, counters, list(execution.tasks), partitions)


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
