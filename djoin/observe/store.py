"""Add up one run's task records. The caller gives each task of a compute exactly once."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from djoin.graph import token_in
from djoin.observe.metrics import MAX_COUNTERS, JoinTag, Record
from djoin.plan.explain import Plan

# Every join shows these. The matched and unmatched counts appear only where they are known.
_ALWAYS = (
    *("left_rows", "right_rows", "output_rows", "left_null_keys", "right_null_keys"),
    *("shuffled_rows", "shuffled_bytes", "broadcast_bytes", "spilled_bytes"),
    *("filtered_rows", "skipped_files", "hot_keys"),
)
_MATCHES = ("left_matched", "left_unmatched", "right_matched", "right_unmatched")
_BUILT_IN = (*_ALWAYS[:3], *_MATCHES, *_ALWAYS[3:])


class TaskRow(NamedTuple):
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
    name: str
    plan: Plan
    counters: dict[str, int]
    tasks: list[TaskRow]
    progress: tuple[int, int]  # Tasks done, and planned.


@dataclass(frozen=True)
class Summary:
    joins: list[JoinSummary] = field(default_factory=list)
    user_counters: dict[str, dict[str, int]] = field(default_factory=dict)
    overflowed: bool = False

    def counters(self) -> dict[str, dict[str, int]]:
        groups = {join.name: dict(join.counters) for join in self.joins}
        for group, counts in self.user_counters.items():
            groups.setdefault(group, {}).update(counts)
        return groups


@dataclass
class _Execution:
    """One graph of one join, in one compute."""

    tag: JoinTag
    compute: int
    counters: Counter[str] = field(default_factory=Counter)
    tasks: list[TaskRow] = field(default_factory=list)


class MetricsStore:
    def __init__(self) -> None:
        self.done = self.planned = self._computes = 0
        self._user: Counter[str] = Counter()
        self._overflowed = False
        self._joins: dict[str, dict[str, _Execution]] = {}
        self._planned: Counter[tuple[int, str]] = Counter()
        self._done: Counter[tuple[int, str]] = Counter()

    def new_compute(self) -> int:
        self._computes += 1
        return self._computes

    def expect(self, compute: int, keys: Iterable[Any]) -> None:
        for key in keys:
            self.planned += 1
            if token := token_in(key):
                self._planned[compute, token] += 1

    def add(self, compute: int, key: Any, worker: str, record: Record | None) -> None:
        self.done += 1
        if token := token_in(key):
            self._done[compute, token] += 1
        if record is None:
            return
        for name, amount in record["counts"].items():
            if name in self._user or len(self._user) < MAX_COUNTERS:
                self._user[name] += amount
            else:
                self._overflowed = True
        for flat_tag, stage, partition, numbers, counters in record["stages"]:
            if execution := self._execution(JoinTag.from_flat(flat_tag), compute):
                execution.counters.update(counters)
                execution.tasks.append(TaskRow(stage, partition, worker, *numbers))

    def plus(self, other: "MetricsStore") -> "MetricsStore":
        """For a block that computed both here and on a cluster."""
        both = MetricsStore()
        for ledger in (self, other):
            both._user.update(ledger._user)
            both._planned.update(ledger._planned)
            both._done.update(ledger._done)
        both._overflowed = self._overflowed or other._overflowed or len(both._user) > MAX_COUNTERS
        joins = [*self._joins.items(), *other._joins.items()]
        both._joins = dict(
            sorted(joins, key=lambda j: max(e.tasks[0].start for e in j[1].values()))
        )
        return both

    def _execution(self, tag: JoinTag, compute: int) -> _Execution | None:
        """A later compute of a join replaces an earlier one."""
        variants = self._joins.setdefault(tag.id, {})
        latest = max((execution.compute for execution in variants.values()), default=compute)
        if compute < latest:
            return None
        if compute > latest:
            variants.clear()
        return variants.setdefault(tag.variant, _Execution(tag, compute))

    def summary(self) -> Summary:
        user: dict[str, dict[str, int]] = {}
        for key, amount in sorted(self._user.items()):
            group, _, name = key.partition("\0")
            user.setdefault(group, {})[name] = amount
        # One compute may run a join under two filters. The fuller run stands for it.
        executions = [
            max(variants.values(), key=lambda e: (sum(t.rows_in for t in e.tasks), e.tag.variant))
            for variants in self._joins.values()
        ]
        executions.sort(key=lambda execution: execution.tag.created)
        taken = {group for group, counts in user.items() if not counts.keys().isdisjoint(_BUILT_IN)}
        names = {
            e.tag.id: _free_name(e.tag.name or "join", taken)
            for e in sorted(executions, key=lambda e: e.tag.name is None)
        }
        return Summary(
            [self._summarise(e, names[e.tag.id]) for e in executions], user, self._overflowed
        )

    def _summarise(self, execution: _Execution, name: str) -> JoinSummary:
        found, graph = execution.counters, (execution.compute, execution.tag.variant)
        counters = {key: found[key] for key in _BUILT_IN if key in found or key in _ALWAYS}
        progress = self._done[graph], self._planned[graph]
        return JoinSummary(name, execution.tag.plan, counters, list(execution.tasks), progress)


def _free_name(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}-{number}"
    taken.add(name)
    return name
