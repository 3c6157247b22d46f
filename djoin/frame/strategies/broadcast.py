"""The broadcast join of frames. ``runtime.broadcast`` describes it, and builds its graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from djoin.compat.tasks import GraphNode, List, Task
from djoin.errors import InputError
from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.strategies.hash_routing import BatchRouter
from djoin.frame.strategies.matched import MatchedBitmap
from djoin.frame.strategies.shuffle import Splitter
from djoin.graph import Graph, after
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.matches import Matches
from djoin.messages import Message, Option, Phrase
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import LEFT, by_side
from djoin.plan.strategies import Broadcast, Shuffle, Transport
from djoin.runtime.broadcast import BroadcastJoin, Probed
from djoin.runtime.build_side import BuildSide
from djoin.runtime.uniqueness import with_unique_keys


def outputs(
    graph: Graph,
    joiner: FrameJoiner,
    inputs: Sequence[JoinInput],
    strategy: Broadcast,
    transport: Transport,
    bitmaps: list[GraphNode] | None = None,
) -> list[GraphNode]:
    """Add the tasks of a broadcast, and return a node for each partition of the result.

    If ``bitmaps`` is given, a node for each probe's matched bitmap is added to it.
    """
    side, probe = strategy.side, inputs[strategy.side.other]
    broadcast = FrameBroadcast(joiner, side)
    spec = joiner.spec
    # No probe knows which build rows stay unmatched, and no last partition is made of them.
    gates = spec.is_gated and side == LEFT and not spec.emits_alone(side)
    if spec.is_gated and side != LEFT and spec.is_semi_or_anti and spec.emits_alone(side):
        nodes = [broadcast.gated_rest(graph, inputs[side].batches(), probe.batches())]
    elif bitmaps is None and not gates:
        nodes = broadcast.outputs(graph, inputs[side].batches(), probe.batches())
    else:
        build = broadcast.add_build(graph, inputs[side].batches())
        nodes, marked = broadcast.add_marking_probes(graph, build, probe.batches())
        if bitmaps is not None:
            bitmaps += marked
        if gates:
            matched = graph.fold("all-gated", MatchedBitmap.union, marked)
            nodes[-1] = Task(None, broadcast.with_unmatched, nodes[-1], build, matched)
    if spec.is_temporal or not spec.unique[side.other]:
        return nodes

    def split_keys(shuffle: Shuffle, plan: GraphNode) -> list[Task]:
        splitter = Splitter(BatchRouter.of(joiner, shuffle), transport)
        return splitter.tasks(graph, side.other, probe.keys_only(), plan)

    return with_unique_keys(graph, nodes, joiner, side.other, len(probe), split_keys, transport)


@dataclass(frozen=True)
class FrameBroadcast(BroadcastJoin[Batch]):
    """The tasks of a broadcast of batches."""

    joiner: FrameJoiner

    def parts(self, graph: Graph, inputs: Sequence[GraphNode]) -> list[GraphNode]:
        # A lone partition gathers nothing, so the build task reads and weighs it itself.
        return [List(*inputs)] if len(inputs) == 1 else super().parts(graph, inputs)

    def read(self, index: int, rows: Batch) -> Batch:
        with stage(self.joiner.tag, "read", index) as metrics:
            metrics.count_passed(len(rows), rows.nbytes)
            return rows

    def build(self, parts: Sequence[Batch], *_weighed: object) -> BuildSide[Batch]:
        with stage(self.joiner.tag, "build", 0) as metrics:
            build = super().build(parts)
            self.joiner.count_rows(self.side, build.rows, metrics)
            metrics.rows_out = len(build.rows)
            metrics.bytes_out = metrics.counters["broadcast_bytes"] = build.rows.nbytes
            return build

    def probe(self, index: int, build: BuildSide[Batch], rows: Batch) -> Any:
        with stage(self.joiner.tag, "join", index) as metrics:
            matches = self.joiner.probe(self.side.other, rows, build, metrics)
            return self._output(build, rows, matches, metrics)

    def probe_and_mark(self, index: int, build: BuildSide[Batch], rows: Batch) -> Probed:
        with stage(self.joiner.tag, "join", index) as metrics:
            matches = self.joiner.probe(self.side.other, rows, build, metrics)
            matched = MatchedBitmap.of(matches, self.joiner.checksum(build, self.side))
            spec = self.joiner.spec
            if spec.is_semi_or_anti and spec.emits_alone(self.side):
                return Probed(Deferred.merge(metrics.deferred) if spec.is_gated else None, matched)
            return Probed(self._output(build, rows, matches, metrics), matched)

    def _output(
        self, build: BuildSide[Batch], rows: Batch, matches: Matches, metrics: StageMetrics
    ) -> Any:
        made = self.joiner.probed_rows(by_side(self.side, build.rows, rows), self.side, matches)
        return self.joiner.output.partition([made], metrics)

    union = staticmethod(MatchedBitmap.union)

    def rest(self, index: int, build: BuildSide[Batch], matched: MatchedBitmap) -> Any:
        joiner, mask = self.joiner, self._mask(build, matched)
        with stage(joiner.tag, "join", index) as metrics:
            joiner.count_matched(self.side, build.rows, mask, metrics)
            return joiner.output.partition([joiner.lone_rows(self.side, build.rows, mask)], metrics)

    def gated_rest(
        self, graph: Graph, build_inputs: Sequence[GraphNode], probe_inputs: Sequence[GraphNode]
    ) -> GraphNode:
        """Return the one partition of a right anti join, with the counts that its probes give."""
        build = self.add_build(graph, build_inputs)
        nodes, sets = self.add_marking_probes(graph, build, probe_inputs)
        counts = [graph.add(graph.task("counted", i, after, node)) for i, node in enumerate(nodes)]
        last = Task(None, self.rest, len(nodes), build, graph.fold("all-matched", self.union, sets))
        return Task(None, _with_counts, last, graph.fold("all-counted", Deferred.merge, counts))

    def with_unmatched(
        self, last: Probed, build: BuildSide[Batch], matched: MatchedBitmap
    ) -> Probed:
        """Return the last partition, with the count of a left build side's unmatched rows."""
        counts = Deferred.counting(self.joiner.shown_keys(build.rows), self._mask(build, matched))
        return _with_counts(last, counts)

    def _mask(self, build: BuildSide[Batch], matched: MatchedBitmap) -> Array:
        if matched.checksum != self.joiner.checksum(build, self.side):
            cause = (
                f"The {self.side} side was computed again, after a lost worker, and gave its "
                "rows in another order."
            )
            shuffle = Phrase("use {}", Option("strategy", "shuffle"))
            raise InputError(Message(cause, "run the join again", shuffle))
        return matched.mask()


def _with_counts(last: Probed, counts: Deferred) -> Probed:
    return Probed(last.output, Deferred.merge([last.matched, counts]))
