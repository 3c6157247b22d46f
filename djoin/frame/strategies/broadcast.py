"""The broadcast join of frames. ``runtime.broadcast`` describes it, and builds its graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from djoin.compat.tasks import GraphNode, List, Task
from djoin.errors import InputError
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.strategies.hash_routing import BatchRouter
from djoin.frame.strategies.matched import MatchedBitmap
from djoin.frame.strategies.shuffle import Splitter
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.matches import Matches
from djoin.messages import Message, Option, Phrase
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import by_side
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
    if bitmaps is None:
        nodes = broadcast.outputs(graph, inputs[side].batches(), probe.batches())
    else:
        build = broadcast.add_build(graph, inputs[side].batches())
        nodes, marked = broadcast.add_marking_probes(graph, build, probe.batches())
        bitmaps += marked
    if not joiner.spec.unique[side.other]:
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

    def probe(self, index: int, build: BuildSide[Batch], rows: Batch) -> Batch:
        with stage(self.joiner.tag, "join", index) as metrics:
            matches = self.joiner.probe(self.side.other, rows, build, metrics)
            return self._output(build, rows, matches, metrics)

    def probe_and_mark(self, index: int, build: BuildSide[Batch], rows: Batch) -> Probed:
        with stage(self.joiner.tag, "join", index) as metrics:
            matches = self.joiner.probe(self.side.other, rows, build, metrics)
            matched, spec = MatchedBitmap.of(matches, self.joiner.index(build)), self.joiner.spec
            if spec.is_semi_or_anti and spec.emits_alone(self.side):
                return Probed(None, matched)
            return Probed(self._output(build, rows, matches, metrics), matched)

    def _output(
        self, build: BuildSide[Batch], rows: Batch, matches: Matches, metrics: StageMetrics
    ) -> Batch:
        made = self.joiner.probed_rows(by_side(self.side, build.rows, rows), self.side, matches)
        return self.joiner.output.partition([made], metrics)

    union = staticmethod(MatchedBitmap.union)

    def rest(self, index: int, build: BuildSide[Batch], matched: MatchedBitmap) -> Batch:
        joiner = self.joiner
        with stage(joiner.tag, "join", index) as metrics:
            if matched.checksum != joiner.index(build).checksum:
                cause = (
                    f"The {self.side} side was computed again, after a lost worker, and gave its "
                    "rows in another order."
                )
                shuffle = Phrase("use {}", Option("strategy", "shuffle"))
                raise InputError(Message(cause, "run the join again", shuffle))
            mask = matched.mask()
            metrics.count_matched(self.side, len(mask), np.count_nonzero(mask))
            return joiner.output.partition([joiner.lone_rows(self.side, build.rows, mask)], metrics)
