"""The skew join of frames and bags: how a shuffle on equal keys salts its hot keys.

A hot key's rows are spread over several tasks, one for each of its salts. The rows of its heavier
side *probe*: each goes to one of those tasks, and is paired there with *copies* of all the lighter
side's rows of that key.

That gives the pairs, but an outer join must also emit each unmatched row once, and a semi join
each matched row once. Copies can't do that. So each row of the lighter side also goes to just one
task as a *lone* row, and every task receives *witnesses*: the distinct hot keys that the other
side has. A lone row is matched if a witness has its key. In a semi or anti join no pairs are made,
so the hot rows of both sides are lone rows.

With a condition, a key alone doesn't say whether a row matched. Pairs are then tested in every kind
of join, and a witness is a whole probe row that matched a copy. Those are known only after the
probes, so the lone rows meet them in the join's last task.

A graph can't change as it runs. So when one side turns out to be tiny, the other side's split
tasks join against it on the spot, and pass the *joined* rows on whole. They send witnesses for the
keys that matched, and the tiny side's rows go as lone rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

from djoin.compat.tasks import DataNode, GraphNode, List, TaskRef
from djoin.graph import Graph
from djoin.kernels.columns.select import rows_within
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import partition_ids
from djoin.kernels.hash.key_set import KeySet, filter_pays
from djoin.observe.metrics import JoinTag, StageMetrics, stage
from djoin.plan.resources import Resources
from djoin.plan.spec import SIDES, JoinSpec, Side
from djoin.plan.strategies import Shuffle
from djoin.shuffle.rerun_check import KeyChecksum
from djoin.shuffle.routing import Role, ShufflePlan
from djoin.shuffle.sampling import KeySketch, SkewSampler

RowsT = TypeVar("RowsT")  # Rows in memory with their keys: a frame's batch, or a chunk of a bag.
# Some rows with a slot for each or one for all: a role times the partitions, plus a partition id.
Routed: TypeAlias = Iterator[tuple[RowsT, Array | int]]


@dataclass(frozen=True)
class HashRouter(ABC, Generic[RowsT]):
    """The protocol's steps for one join. A subclass supplies the operations on rows."""

    tag: JoinTag
    spec: JoinSpec
    resources: Resources
    strategy: Shuffle

    def unsampled_plan(self) -> GraphNode:
        """Return the plan for a shuffle in which a sample could change nothing."""
        return DataNode(None, ShufflePlan(self.strategy.partitioner.n))

    def sampled_plan(
        self, graph: Graph, sampler: SkewSampler, sketches: Sequence[Sequence[TaskRef]]
    ) -> GraphNode:
        """Add the tasks that merge each side's sketches and make the plan, and return its node."""
        merged = [
            graph.fold(f"sketch-{side}", partial(sampler.merge, side), sketches[side])
            for side in SIDES
        ]
        return graph.add(graph.task("route", 0, self._plan, sampler, List(*merged)))

    def _plan(self, sampler: SkewSampler, sketches: Sequence[KeySketch]) -> ShufflePlan:
        with stage(self.tag, "route", 0) as metrics:
            plan = sampler.plan(sketches)
            metrics.counters["hot_keys"] = len(plan.hot)
            if plan.tiny is None:
                return plan
            build = self.build(plan.tiny, plan.build)
            metrics.counters["broadcast_bytes"] = build.rows.nbytes
            return replace(plan, build=build)

    def matchable_keys(self, rows: RowsT) -> tuple[Array, Array | None]:
        """Return the hashes and normalized keys of the rows that can match, to sketch."""
        (hashes, nulls), normalized = self.hashes(rows), self.normalized_keys(rows)
        kept = self._matchable(nulls)
        return hashes[kept], None if normalized is None else normalized[kept]

    def _matchable(self, nulls: Array | None) -> Array | slice:
        return slice(None) if nulls is None or self.spec.nulls_equal else ~nulls

    def route(
        self,
        side: Side,
        source: int,
        plan: ShufflePlan,
        partition: Iterable[RowsT],
        by_position: bool,
        metrics: StageMetrics,
    ) -> Routed[RowsT]:
        """Split input partition ``source`` by the plan. ``by_position`` is as in ``assign``."""
        checksum = KeyChecksum()
        if plan.tiny is None:
            yield from self._route(side, source, plan, partition, by_position, metrics, checksum)
        else:
            if checksum.is_kept:
                partition = (self._summed(rows, checksum)[0] for rows in partition)
            yield from self._route_beside_tiny(side, source, plan, partition, metrics)
        checksum.require_same(sampled=plan.checksums[side].get(source))

    def _summed(self, rows: RowsT, checksum: KeyChecksum) -> tuple[RowsT, Array, Array | None]:
        """Add the keys that can match to a checksum, and return the rows with their ``hashes``."""
        hashes, nulls = self.hashes(rows)
        checksum.add_hashes(hashes[self._matchable(nulls)])
        return rows, hashes, nulls

    def _route(
        self,
        side: Side,
        source: int,
        plan: ShufflePlan,
        partition: Iterable[RowsT],
        by_position: bool,
        metrics: StageMetrics,
        checksum: KeyChecksum,
    ) -> Routed[RowsT]:
        key_filter, spreads = plan.filters[side], self.strategy.spreads
        for rows in partition:
            if spreads or key_filter or source in plan.checksums[side]:
                _, hashes, nulls = self._summed(rows, checksum)
            else:
                self.add_keys(rows, checksum)
            kept = None if key_filter is None else self._passing(key_filter, rows, hashes, nulls)
            # All rows are tested, and not a sample, since a rerun may get them in another order.
            if kept is not None and filter_pays(len(kept), len(hashes)):
                null_keys = 0 if nulls is None else int(nulls.sum() - nulls[kept].sum())
                metrics.count_filtered(side, len(hashes) - len(kept), null_keys)
                rows, hashes = self.take(rows, kept), hashes[kept]
                nulls = None if nulls is None else nulls[kept]
            if not spreads:
                yield rows, self.partition_ids(rows)
                continue
            assigned = plan.assign(self.spec, side, hashes, nulls, source, by_position)
            yield rows, assigned.slots
            if len(assigned.copied):
                yield self._to_every_salt(plan, Role.COPY, self.take(rows, assigned.copied))
            if len(assigned.witnessed):
                witnesses = self.witnesses(rows, assigned.witnessed)
                yield self._to_every_salt(plan, Role.WITNESS, witnesses)

    def _passing(
        self, key_filter: KeySet | tuple[int, int], rows: RowsT, hashes: Array, nulls: Array | None
    ) -> Array:
        """Return the numbers of the rows that may match, by a key set or a range of keys."""
        if isinstance(key_filter, KeySet):
            return key_filter.select(hashes, None if self.spec.nulls_equal else nulls)
        words = self.normalized_keys(rows)
        assert words is not None  # The range is of the other side's.
        inside = rows_within(words, *key_filter)
        # A null's word is arbitrary, and a rerun must drop the same rows.
        return inside if nulls is None else inside[~nulls[inside]]

    def _route_beside_tiny(
        self,
        side: Side,
        source: int,
        plan: ShufflePlan,
        partition: Iterable[RowsT],
        metrics: StageMetrics,
    ) -> Routed[RowsT]:
        count = plan.lone_partitions(self.resources)
        made = (
            ((Role.LONE, rows) for rows in partition)
            if side == plan.tiny
            else self.probe_tiny(side, plan.build, partition, metrics)
        )
        for role, rows in made:
            if role is Role.JOINED:
                yield rows, role * plan.count + source % plan.count
            else:
                yield rows, role * plan.count + partition_ids(self.hashes(rows)[0], count)

    def _to_every_salt(self, plan: ShufflePlan, role: Role, rows: RowsT) -> tuple[RowsT, Array]:
        numbers, ids = plan.to_every_salt(self.hashes(rows)[0])
        return self.take(rows, numbers), role * plan.count + ids

    def join_by_role(
        self, received: Mapping[tuple[Side, Role], Sequence[Any]], metrics: StageMetrics
    ) -> Iterator[Any]:
        """Give a join task's output for the rows that it received in any role but plain."""
        for side in SIDES:
            ours = {role: received.get((side, role), ()) for role in Role}
            theirs = {role: received.get((side.other, role), ()) for role in Role}
            yield from self.pass_on(ours[Role.JOINED], metrics)
            if probes := ours[Role.PROBE]:
                copies, totals = theirs[Role.COPY], ours[Role.WITNESS]
                yield from self.probe_copies(side, probes, copies, totals, metrics)
            if lone := ours[Role.LONE]:
                yield from self.emit_lone(side, lone, theirs[Role.WITNESS], metrics)

    @abstractmethod
    def hashes(self, rows: RowsT) -> tuple[Array, Array | None]:
        """Return each row's key hash, and a mask of the null keys if there are any."""

    def normalized_keys(self, rows: RowsT) -> Array | None:
        """Return integers that are ordered as the keys are, if such come cheap."""
        return None

    @abstractmethod
    def partition_ids(self, rows: RowsT) -> Array:
        """Return each row's partition by the strategy's partitioner."""

    @abstractmethod
    def take(self, rows: RowsT, numbers: Array) -> RowsT:
        """Return the rows of these numbers."""

    @abstractmethod
    def add_keys(self, rows: RowsT, checksum: KeyChecksum) -> None:
        """Add the rows' keys to a checksum, where they need no hash to be placed."""

    @abstractmethod
    def witnesses(self, rows: RowsT, numbers: Array) -> RowsT:
        """Return the distinct keys of the rows of these numbers, each with its count of rows."""

    @abstractmethod
    def build(self, side: Side, parts: Sequence[Any]) -> Any:
        """Return the build side that is made of a tiny side's parts."""

    @abstractmethod
    def probe_tiny(
        self, side: Side, build: Any, partition: Iterable[RowsT], metrics: StageMetrics
    ) -> Iterator[tuple[Role, RowsT]]:
        """Join a partition to a tiny build side. Give the joined rows, and then the witnesses."""

    @abstractmethod
    def pass_on(self, joined: Sequence[Any], metrics: StageMetrics) -> Iterable[Any]:
        """Give rows that a split task joined as this task's output."""

    @abstractmethod
    def probe_copies(
        self,
        side: Side,
        probes: Sequence[Any],
        copies: Sequence[Any],
        totals: Sequence[Any],
        metrics: StageMetrics,
    ) -> Iterable[Any]:
        """Give the output of a side's probe rows.

        ``totals`` are that side's own witnesses. They tell an error how many rows a key has in
        all, since this task has only some of them.
        """

    @abstractmethod
    def emit_lone(
        self, side: Side, lone: Sequence[Any], witnesses: Sequence[Any], metrics: StageMetrics
    ) -> Iterable[Any]:
        """Give those of a side's lone rows that come out, by the other side's witnesses."""
