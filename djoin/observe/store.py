"""The store that adds up one run's task records, and the summary that it gives.

A *compute* is one request to a scheduler, such as a call of ``compute`` or ``persist``. A run may
have several, numbered from 1. The user's counters add up over all of them. A join's counters come
only from the last compute that ran it, so that they describe one pass over its inputs.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from djoin.graph import token_of
from djoin.observe.metrics import MAX_COUNTERS, JoinTag, TaskRecord
from djoin.plan.explain import Plan

# Every join shows these counters. The matched and unmatched counts appear only where known.
_ALWAYS_SHOWN = (
    *("left_rows", "right_rows", "output_rows", "left_null_keys", "right_null_keys"),
    *("shuffled_rows", "shuffled_bytes", "broadcast_bytes", "spilled_bytes"),
    *("filtered_rows", "skipped_files", "hot_keys"),
)
_MATCH_COUNTERS = ("left_matched", "left_unmatched", "right_matched", "right_unmatched")
_BUILT_IN = (*_ALWAYS_SHOWN[:3], *_MATCH_COUNTERS, *_ALWAYS_SHOWN[3:])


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
    progress: tuple[int, int]  # How many tasks are done, and how many are planned.


@dataclass(frozen=True)
class Summary:
    """The totals of a run: its joins in order of creation, and the user's counters by group."""

    joins: list[JoinSummary] = field(default_factory=list)
    user_counters: dict[str, dict[str, int]] = field(default_factory=dict)
    overflowed: bool = False  # The user's counters are more than MAX_COUNTERS.

    def counters(self) -> dict[str, dict[str, int]]:
        """Return the joins' counters and the user's together, by group."""
        groups = {join.name: dict(join.counters) for join in self.joins}
        for group, counts in self.user_counters.items():
            groups.setdefault(group, {}).update(counts)
        return groups


@dataclass
class _Execution:
    """The metrics of one graph of one join, in one compute."""

    tag: JoinTag
    compute: int
    counters: Counter[str] = field(default_factory=Counter)
    tasks: list[TaskRow] = field(default_factory=list)

    @property
    def start(self) -> float:
        return self.tasks[0].start if self.tasks else 0.0


class MetricsStore:
    """The running totals of one run.

    The caller must add each task of a compute exactly once. ``done`` and ``planned`` count all
    of the run's tasks, whether or not they are djoin's.
    """

    def __init__(self) -> None:
        self.done = self.planned = self._computes = 0
        self._user_counts: Counter[str] = Counter()
        self._overflowed = False
        self._joins: dict[str, dict[str, _Execution]] = {}  # By the tag's id, then variant.
        # Counts of djoin's tasks, by their compute and their graph's token.
        self._planned_by_graph: Counter[tuple[int, str]] = Counter()
        self._done_by_graph: Counter[tuple[int, str]] = Counter()

    def new_compute(self) -> int:
        """Return the number of the next compute."""
        self._computes += 1
        return self._computes

    def expect(self, compute: int, keys: Iterable[Any]) -> None:
        """Count these tasks as planned."""
        for key in keys:
            self.planned += 1
            if token := token_of(key):
                self._planned_by_graph[compute, token] += 1

    def add(self, compute: int, key: Any, worker: str, record: TaskRecord | None) -> None:
        """Count a task as done, and add its record to the totals if it wrote one."""
        self.done += 1
        if token := token_of(key):
            self._done_by_graph[compute, token] += 1
        if record is None:
            return
        for name, amount in record["counts"].items():
            if name in self._user_counts or len(self._user_counts) < MAX_COUNTERS:
                self._user_counts[name] += amount
            else:
                self._overflowed = True
        for plain_tag, stage, partition, numbers, counters in record["stages"]:
            if execution := self._execution(JoinTag.from_plain(plain_tag), compute):
                execution.counters.update(counters)
                if stage is not None:
                    execution.tasks.append(TaskRow(stage, partition, worker, *numbers))

    def plus(self, other: "MetricsStore") -> "MetricsStore":
        """Return a store to summarise a run that computed both locally and on a cluster.

        Of a join that is in both stores, it keeps the metrics that began later.
        """
        both = MetricsStore()
        for store in (self, other):
            both._user_counts.update(store._user_counts)
            both._planned_by_graph.update(store._planned_by_graph)
            both._done_by_graph.update(store._done_by_graph)
        both._overflowed = (
            self._overflowed or other._overflowed or len(both._user_counts) > MAX_COUNTERS
        )
        joins = [*self._joins.items(), *other._joins.items()]
        both._joins = dict(sorted(joins, key=lambda j: max(e.start for e in j[1].values())))
        return both

    def _execution(self, tag: JoinTag, compute: int) -> _Execution | None:
        """Return where to add a join's metrics, or None if a later compute has replaced them."""
        variants = self._joins.setdefault(tag.id, {})
        latest = max((execution.compute for execution in variants.values()), default=compute)
        if compute < latest:
            return None
        if compute > latest:
            variants.clear()
        return variants.setdefault(tag.variant, _Execution(tag, compute))

    def summary(self) -> Summary:
        user: dict[str, dict[str, int]] = {}
        for key, amount in sorted(self._user_counts.items()):
            group, _, name = key.partition("\0")
            user.setdefault(group, {})[name] = amount
        # One compute may run a join under two filters. The one that read more stands for it.
        executions = [
            max(variants.values(), key=lambda e: (sum(t.rows_in for t in e.tasks), e.tag.variant))
            for variants in self._joins.values()
        ]
        executions.sort(key=lambda execution: execution.tag.created)
        # A join may share a group with the user's counters, unless their names would clash.
        taken = {group for group, counts in user.items() if not counts.keys().isdisjoint(_BUILT_IN)}
        names = {
            e.tag.id: _claim_name(e.tag.name or "join", taken)
            for e in sorted(executions, key=lambda e: e.tag.name is None)
        }
        return Summary(
            [self._summarise(e, names[e.tag.id]) for e in executions], user, self._overflowed
        )

    def _summarise(self, execution: _Execution, name: str) -> JoinSummary:
        totals, graph = execution.counters, (execution.compute, execution.tag.variant)
        counters = {key: totals[key] for key in _BUILT_IN if key in totals or key in _ALWAYS_SHOWN}
        progress = self._done_by_graph[graph], self._planned_by_graph[graph]
        return JoinSummary(name, execution.tag.plan, counters, list(execution.tasks), progress)


def _claim_name(wanted: str, taken: set[str]) -> str:
    """Return ``wanted``, numbered if it is already taken, and add the result to ``taken``."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}-{number}"
    taken.add(name)
    return name
