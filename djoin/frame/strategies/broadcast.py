"""The broadcast join of frames. ``runtime.broadcast`` describes it, and builds its graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from djoin.compat.tasks import GraphNode, List, Task
from djoin.errors import InputError
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.strategies.hash_routing import BatchRouter
from djoin.frame.strategies.shuffle import Splitter
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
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
) -> list[GraphNode]:
    side, probe = strategy.side, inputs[strategy.side.other]
    nodes = _Broadcast(joiner, side).outputs(graph, inputs[side].batches(), probe.batches())
    if not joiner.spec.unique[side.other]:
        return nodes

    def split_keys(shuffle: Shuffle, plan: GraphNode) -> list[Task]:
        splitter = Splitter(BatchRouter.of(joiner, shuffle), transport)
        return splitter.tasks(graph, side.other, probe.keys_only(), plan)

    return with_unique_keys(graph, nodes, joiner, side.other, len(probe), split_keys, transport)


@dataclass(frozen=True)
class _MatchedBitmap:
    """One bit for each build row, set if it found a partner.

    The bits go by row number. A build side that is computed again may number its rows otherwise,
    so they come with the checksum of the keys' order. None means that the parts disagreed.
    """

    bits: Array
    checksum: int | None

    def __sizeof__(self) -> int:
        return self.bits.nbytes


@dataclass(frozen=True)
class _Broadcast(BroadcastJoin[Batch]):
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

    def probe(self, index: int, build: BuildSide[Batch], rows: Batch) -> pd.DataFrame:
        with stage(self.joiner.tag, "join", index) as metrics:
            matches = self.joiner.probe(self.side.other, rows, build, metrics)
            return self._frame(build, rows, matches, metrics)

    def probe_and_mark(self, index: int, build: BuildSide[Batch], rows: Batch) -> Probed:
        with stage(self.joiner.tag, "join", index) as metrics:
            matches = self.joiner.probe(self.side.other, rows, build, metrics)
            bits = np.packbits(matches.build_matched())
            matched = _MatchedBitmap(bits, self.joiner.index(build).checksum)
            if self.joiner.spec.is_semi_or_anti:
                return Probed(None, matched)
            return Probed(self._frame(build, rows, matches, metrics), matched)

    def _frame(
        self, build: BuildSide[Batch], rows: Batch, matches: Matches, metrics: StageMetrics
    ) -> pd.DataFrame:
        made = self.joiner.probed_rows(by_side(self.side, build.rows, rows), self.side, matches)
        return self.joiner.output.frame([made], metrics)

    @staticmethod
    def union(matched: Sequence[_MatchedBitmap]) -> _MatchedBitmap:
        first = matched[0]
        if any(other.checksum != first.checksum for other in matched):
            return _MatchedBitmap(first.bits, None)
        return _MatchedBitmap(np.bitwise_or.reduce([m.bits for m in matched]), first.checksum)

    def rest(self, index: int, build: BuildSide[Batch], matched: _MatchedBitmap) -> pd.DataFrame:
        joiner = self.joiner
        with stage(joiner.tag, "join", index) as metrics:
            if matched.checksum != joiner.index(build).checksum:
                cause = (
                    f"The {self.side} side was computed again, after a lost worker, and gave its "
                    "rows in another order."
                )
                shuffle = Phrase("use {}", Option("strategy", "shuffle"))
                raise InputError(Message(cause, "run the join again", shuffle))
            mask = np.unpackbits(matched.bits, count=len(build.rows)).view(bool)
            metrics.count_matched(self.side, len(mask), np.count_nonzero(mask))
            return joiner.output.frame([joiner.lone_rows(self.side, build.rows, mask)], metrics)
