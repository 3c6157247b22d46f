"""The joins that bring each key's rows into one task: by a shuffle, by a merge, or in place."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from djoin.compat.tasks import GraphNode, Task, TaskRef
from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.operators.base import Description, Distribution, Operator, Properties, Requirement
from djoin.frame.operators.builder import TaskBuilder
from djoin.frame.operators.exchange import ExchangeExec
from djoin.frame.operators.joins.base import JoinExec, settle
from djoin.frame.operators.stream import Stream
from djoin.frame.strategies import aligned, merge, shuffle
from djoin.frame.strategies.hash_routing import BatchRouter
from djoin.frame.temporal import merge as asof_merge
from djoin.frame.temporal.joiner import TemporalJoiner
from djoin.frame.temporal.routing import TemporalRouter
from djoin.frame.window import shuffle as window_shuffle
from djoin.frame.window.joiner import WindowJoiner
from djoin.plan.sampling import SamplePlan
from djoin.plan.spec import LEFT, SIDES, ByValues, Overlap, Side
from djoin.plan.strategies import Aligned, AlignedMerge, Merge, Shuffle, output_count
from djoin.runtime.broadcast import add_probed
from djoin.shuffle.exchange.shards import ReceivedShards


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionedJoinExec(JoinExec):
    """The base of a join that has a task for each partition of its result."""

    @property
    def properties(self) -> Properties:
        return Properties(output_count(self.spec, self.choice.strategy, ()))

    @abstractmethod
    def join_tasks(self, tasks: TaskBuilder, joiner: FrameJoiner) -> list[GraphNode]:
        """Return a node for each partition's batch."""

    def stream(self, tasks: TaskBuilder) -> Stream:
        joiner = self.joiner(tasks)
        joiner = replace(joiner, output=replace(joiner.output, defers=self.defers))
        outputs = self.join_tasks(tasks, joiner)
        if self.defers:
            graph = self.graph(tasks).within("deferring")
            outputs, parts = add_probed(graph, outputs)
            deferred = graph.fold("merge", Deferred.merge, parts)
            outputs[-1] = Task(None, settle, joiner, outputs[-1], deferred)
        return self.stream_of(tasks, outputs)

    def describe(self) -> Description:
        return self.described()


@dataclass(frozen=True, eq=False, kw_only=True)
class AlignedJoinExec(PartitionedJoinExec):
    """A join of the partitions of equal number, since both sides follow one partitioner."""

    def requirements(self) -> Sequence[Requirement]:
        return ()

    def join_tasks(self, tasks: TaskBuilder, joiner: FrameJoiner) -> list[GraphNode]:
        assert isinstance(self.choice.strategy, Aligned | AlignedMerge)
        return aligned.join_tasks(
            joiner, [self.input(tasks, s) for s in SIDES], self.choice.strategy
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ShuffleJoinExec(PartitionedJoinExec):
    """A join after a shuffle. Most rows of a side that ``stays`` already lie where they belong.

    The joins by time that have one ``chain`` share their boundaries.
    """

    stays: Sequence[Side] = ()
    chain: str | None = None

    @property
    def strategy(self) -> Shuffle:
        assert isinstance(self.choice.strategy, Shuffle)
        return self.choice.strategy

    @property
    def is_by_hash(self) -> bool:
        """Whether rows go by the hash of their keys, to any number of partitions."""
        return self.strategy.spreads and isinstance(self.spec.match, ByValues)

    @property
    def properties(self) -> Properties:
        # An outer join's shared key is made from both sides' keys.
        hashed_by = [
            {*pair, *(x for x, sources in self.made.items() if {*pair} & {*sources.values()})}
            for pair in zip(*self.keys, strict=True)
        ]
        return Properties(self.strategy.partitioner.n, hashed_by if self.is_by_hash else ())

    @property
    def defers(self) -> bool:
        has_lone_rows = self.is_by_hash and self.spec.has_condition
        return super().defers or has_lone_rows or isinstance(self.spec.match, Overlap)

    def requirements(self) -> Sequence[Requirement]:
        moved = [side for side in SIDES if self.strategy.moves[side]]
        return [Requirement(moved, _Routed(self))] if moved else []

    def read_twice(self, side: Side) -> Collection[int]:
        counts = [x.properties.partitions for x in self.sides]
        if self.has_untyped_keys or not isinstance(self.spec.match, ByValues):
            return range(counts[side])
        sample = SamplePlan(self.spec, self.strategy, counts)
        return set(sample.partitions(side)) if sample.is_needed else ()

    def router(self, tasks: TaskBuilder, joiner: FrameJoiner) -> BatchRouter | TemporalRouter:
        if not isinstance(joiner, TemporalJoiner):
            return BatchRouter.of(joiner, self.strategy)
        joiners = (x.template for x in self._chained(tasks))
        shares = all(x.matcher.shares_hot_times for x in joiners if isinstance(x, TemporalJoiner))
        if isinstance(joiner, WindowJoiner):
            return window_shuffle.WindowRouter(joiner, self.strategy, shares)
        return TemporalRouter(joiner, self.strategy, shares)

    def _chained(self, tasks: TaskBuilder) -> list["ShuffleJoinExec"]:
        joins = (x for x in tasks.operators if isinstance(x, ShuffleJoinExec))
        return [x for x in joins if x.chain == self.chain] if self.chain else [self]

    def plan(self, tasks: TaskBuilder) -> GraphNode:
        """Add the tasks that sample the inputs, and return the node of the plan that they make."""
        router = self.router(tasks, self.joiner(tasks))
        if isinstance(router, BatchRouter):
            return router.plan(self.graph(tasks), [self.input(tasks, side) for side in SIDES])
        *_, lowest = chained = self._chained(tasks)

        def boundaries() -> GraphNode:
            samples = [x for join in chained for x in join._samples_by_time(tasks)]
            return router.plan(lowest.graph(tasks), samples)

        return tasks.once((lowest.tag.id, "boundaries"), boundaries)

    def _samples_by_time(self, tasks: TaskBuilder) -> list[TaskRef]:
        router, graph = self.router(tasks, self.joiner(tasks)), self.graph(tasks)
        assert isinstance(router, TemporalRouter)
        moved = filter(self.strategy.moves.__getitem__, SIDES)
        return [x for side in moved for x in router.samples(graph, side, self.input(tasks, side))]

    def join_tasks(self, tasks: TaskBuilder, joiner: FrameJoiner) -> list[GraphNode]:
        moves, router = self.strategy.moves, self.router(tasks, joiner)
        exchanges = [tasks.values(x) for x in self.inputs if isinstance(x, ExchangeExec)]
        received = exchanges[0] if exchanges else [ReceivedShards([])] * self.properties.partitions
        in_place = [None if moves[side] else self.input(tasks, side) for side in SIDES]
        join: Any = window_shuffle.join if isinstance(joiner, WindowJoiner) else shuffle.join
        return [
            Task(None, join, router, i, shards, *(x and x.batch(i) for x in in_place))
            for i, shards in enumerate(received)
        ]

    def describe(self) -> Description:
        stays = [LEFT] if self.chain and not self.strategy.moves[LEFT] else self.stays
        return self.described(notes=[f"{side} rows stay in place" for side in stays])


@dataclass(frozen=True)
class _Routed(Distribution):
    """The rows where a shuffle's router sends them, by the plan that its sample gives."""

    join: ShuffleJoinExec

    def partitions(self) -> int:
        return self.join.strategy.partitioner.n

    def add_exchange(self, tasks: TaskBuilder, inputs: Sequence[Operator]) -> list[GraphNode]:
        join = self.join
        router, plan = join.router(tasks, join.joiner(tasks)), join.plan(tasks)
        moved = {side: join.input(tasks, side) for side in SIDES if join.strategy.moves[side]}
        graph, transport = join.graph(tasks), join.choice.transport
        return shuffle.exchange(graph, router, plan, moved, transport, join.stays)


@dataclass(frozen=True, eq=False, kw_only=True)
class MergeJoinExec(PartitionedJoinExec):
    """A join of two sorted sides, which are cut at the same keys."""

    @property
    def strategy(self) -> Merge:
        assert isinstance(self.choice.strategy, Merge)
        return self.choice.strategy

    def requirements(self) -> Sequence[Requirement]:
        # An as-of join carries right rows from one partition to the next, so those arrive apart.
        groups = [SIDES] if isinstance(self.spec.match, ByValues) else [[side] for side in SIDES]
        return [Requirement(sides, _KeyRanges(self, sides)) for sides in groups]

    def join_tasks(self, tasks: TaskBuilder, joiner: FrameJoiner) -> list[GraphNode]:
        received = list(map(tasks.values, self.inputs))
        if isinstance(joiner, TemporalJoiner):
            return asof_merge.join_tasks(self.graph(tasks), joiner, *received)
        return merge.join_tasks(joiner, self.strategy, *received)


@dataclass(frozen=True)
class _KeyRanges(Distribution):
    """The slices of some of a merge's sides, each in the partition of its range of keys."""

    join: MergeJoinExec
    sides: Sequence[Side]

    def partitions(self) -> int:
        return self.join.properties.partitions

    def add_exchange(self, tasks: TaskBuilder, inputs: Sequence[Operator]) -> list[GraphNode]:
        join, joiner, graph = self.join, self.join.joiner(tasks), self.join.graph(tasks)
        if isinstance(joiner, TemporalJoiner):  # Only the times are in order, and not the groups.
            joiner = replace(joiner, domains=joiner.domains[:1])
        rows = {side: join.input(tasks, side) for side in self.sides}
        return merge.exchange(graph, joiner, rows, join.strategy)
