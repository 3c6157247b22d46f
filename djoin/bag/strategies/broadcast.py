"""The broadcast join of bags. ``runtime.broadcast`` describes it, and gathers the build side."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from djoin.bag.exec.joiner import BagJoiner
from djoin.bag.exec.keys import Chunk, null_flags
from djoin.bag.exec.partitioning import BufferedChunks, add_keys, buffers_of
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.bag.inputs import KeyedBag
from djoin.bag.strategies.hash_routing import ChunkRouter
from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.observe.metrics import stage
from djoin.plan.resources import Resources
from djoin.plan.strategies import Broadcast, Shuffle, Transport
from djoin.runtime.broadcast import Builder, Probed, add_probed
from djoin.runtime.build_side import BuildSide
from djoin.runtime.uniqueness import with_unique_keys
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.rerun_check import KeyChecksum


def outputs(
    graph: Graph,
    joiner: BagJoiner,
    sides: Sequence[KeyedBag],
    strategy: Broadcast,
    transport: Transport,
) -> list[GraphNode]:
    side, probe = strategy.side, sides[strategy.side.other]
    streams = [probe.materialized(graph, joiner.tag, side.other, i) for i in range(len(probe))]
    nodes = _Broadcast(joiner, side).outputs(graph, sides[side].streams(), streams)
    if not joiner.spec.unique[side.other]:
        return nodes

    def split_keys(shuffle: Shuffle, plan: GraphNode) -> list[Task]:
        keys = [Task(None, _keys_alone, stream) for stream in streams]
        return ChunkRouter.of(joiner, shuffle).split_tasks(graph, side.other, keys, plan, transport)

    parts_of = partial(_buffers, joiner.resources)
    return with_unique_keys(
        graph, nodes, joiner, side.other, len(probe), split_keys, transport, parts_of
    )


def _buffers(resources: Resources, received: ReceivedShards) -> list[SpillBuffer]:
    return list(buffers_of(resources, received).values())


def _keys_alone(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    return ((keys, [None] * len(keys)) for keys, _ in chunks)


class _MatchedKeys(set[Any]):
    """A set that Dask sends as one pickle. It takes a plain one apart."""


@dataclass(frozen=True)
class _Broadcast(Builder[SpillBuffer]):
    joiner: BagJoiner

    def outputs(
        self, graph: Graph, build_inputs: Sequence[GraphNode], probe_inputs: Sequence[GraphNode]
    ) -> list[GraphNode]:
        """Add the tasks to the graph, and return a node for each partition of the result."""
        spec, build = self.joiner.spec, self.add_build(graph, build_inputs)
        probe = self.probe_and_mark if spec.emits_alone(self.side) else self.probe
        nodes = [Task(None, probe, i, build, rows) for i, rows in enumerate(probe_inputs)]
        if not spec.emits_alone(self.side):
            return nodes
        nodes, sets = add_probed(graph, nodes)
        last = Task(None, self.rest, len(nodes), build, graph.fold("all-matched", self.union, sets))
        return [last] if spec.is_semi_or_anti else [*nodes, last]

    def read(self, index: int, rows: Iterable[Chunk]) -> SpillBuffer:
        joiner = self.joiner
        with stage(joiner.tag, "read", index) as metrics:
            buffer, checksum = SpillBuffer(joiner.resources.target_bytes), KeyChecksum()
            metrics.count_rows(self.side, 0, 0)
            for chunk in rows:
                buffer.add(chunk)
                add_keys(chunk[0], checksum)
                self.require_fits([joiner.weight(buffer)])  # One partition may be too much.
                metrics.count_rows(self.side, len(chunk[0]), sum(null_flags(chunk[0]) or ()))
            checksum.require_same()
            metrics.count_passed(buffer.records, buffer.nbytes)
            metrics.counters["broadcast_bytes"] = buffer.nbytes
            return buffer

    def probe(
        self,
        index: int,
        build: BuildSide[BufferedChunks],
        rows: Iterable[Chunk],
        matched: set[Any] | None = None,
    ) -> Iterator[Any]:
        def made() -> Iterator[Iterable[Any]]:
            with stage(self.joiner.tag, "join", index) as metrics:
                table = self.joiner.index(self.side, build)
                yield from self.joiner.probe(self.side, table, rows, matched, metrics)

        return chain.from_iterable(made())

    def probe_and_mark(
        self, index: int, build: BuildSide[BufferedChunks], rows: Iterable[Chunk]
    ) -> Probed:
        matched = _MatchedKeys()
        return Probed(list(self.probe(index, build, rows, matched)), matched)

    @staticmethod
    def union(matched: Sequence[_MatchedKeys]) -> _MatchedKeys:
        return _MatchedKeys(chain.from_iterable(matched))

    def rest(
        self, index: int, build: BuildSide[BufferedChunks], matched: _MatchedKeys
    ) -> Iterator[Any]:
        with stage(self.joiner.tag, "join", index) as metrics:
            table = self.joiner.index(self.side, build)
            return iter(self.joiner.rest(self.side, table, matched, metrics))
