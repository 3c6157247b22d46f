"""The router of a bag shuffle: the hot-key protocol's operations on chunks of records."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import numpy as np

from djoin.bag.exec.joiner import BagJoiner
from djoin.bag.exec.keys import CHUNK_RECORDS, Chunk
from djoin.bag.exec.partitioning import BufferedChunks, add_keys, blocks_of, records_in, shard_limit
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.bag.inputs import KeyedBag, in_stage
from djoin.compat.tasks import GraphNode, Task, TaskRef
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import value_hashes
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.sampling import SamplePlan
from djoin.plan.spec import SIDES, Side
from djoin.plan.strategies import Shuffle, Transport
from djoin.runtime.build_side import BuildSide
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.hot_keys import HashRouter
from djoin.shuffle.rerun_check import KeyChecksum
from djoin.shuffle.routing import Role, ShufflePlan, channel_of
from djoin.shuffle.sampling import KeySketch, SkewSampler


@dataclass(frozen=True)
class _Sampled:
    """A sampled partition's records, kept so that it is made only once, and their sketch."""

    buffer: SpillBuffer
    sketch: KeySketch

    def __sizeof__(self) -> int:
        return self.buffer.nbytes


@dataclass(frozen=True)
class ChunkRouter(HashRouter[Chunk]):
    """The router of records by the hash of their keys. A witness's "record" is its count."""

    joiner: BagJoiner

    @staticmethod
    def of(joiner: BagJoiner, strategy: Shuffle) -> "ChunkRouter":
        return ChunkRouter(joiner.tag, joiner.spec, joiner.resources, strategy, joiner)

    def plan(
        self, graph: Graph, sides: Sequence[KeyedBag]
    ) -> tuple[GraphNode, list[list[GraphNode]]]:
        """Add the tasks that sample, and return the plan's node and each side's streams.

        Each partition waits for the plan in a spill buffer. Dask would keep it as a list, and send
        that record by record.
        """
        by_hash = isinstance(self.strategy.partitioner, HashPartitioner)
        sample = SamplePlan(self.spec, self.strategy, list(map(len, sides)), may_filter=by_hash)
        streams = [keyed.streams() for keyed in sides]
        if not sample.is_needed:
            return self.unsampled_plan(), streams
        sampler, limit = SkewSampler(sample, self.resources), shard_limit(self.resources)
        sketches: list[list[TaskRef]] = [[], []]
        for side in SIDES:
            own, sampled = graph.within(str(side)), set(sample.partitions(side))
            for i, stream in enumerate(streams[side]):
                if i in sampled:
                    found = own.add(own.task("sample", i, self._sample, sampler, side, i, stream))
                    streams[side][i] = Task(None, attrgetter("buffer"), found)
                    sketches[side].append(own.add(own.task("keys", i, attrgetter("sketch"), found)))
                elif self.strategy.moves[side]:
                    buffer = in_stage(
                        self.tag, f"keys-{side}", i, partial(SpillBuffer.of, limit=limit)
                    )
                    streams[side][i] = own.add(own.task("buffer", i, buffer, stream))
        return self.sampled_plan(graph, sampler, sketches), streams

    def _sample(
        self, sampler: SkewSampler, side: Side, index: int, chunks: Iterable[Chunk]
    ) -> _Sampled:
        with stage(self.tag, f"sample-{side}", index) as metrics:
            buffer, hashes = SpillBuffer(shard_limit(self.resources)), [np.empty(0, np.uint32)]
            for chunk in chunks:
                buffer.add(chunk)
                hashes.append(self.matchable_keys(chunk)[0])
            metrics.rows_in, nbytes = buffer.records, self.joiner.weight(buffer)
            sketch = sampler.sketch(side, index, np.concatenate(hashes), None, nbytes, buffer)
            return _Sampled(buffer, sketch)

    def split_tasks(
        self,
        graph: Graph,
        side: Side,
        streams: Sequence[GraphNode],
        plan: GraphNode,
        transport: Transport,
    ) -> list[Task]:
        """Return the tasks that cut a side's partitions into shards."""
        return [
            graph.task(f"split-{side}", i, self._blocks, side, i, transport, plan, stream)
            for i, stream in enumerate(streams)
        ]

    def _blocks(
        self,
        side: Side,
        index: int,
        transport: Transport,
        plan: ShufflePlan,
        chunks: Iterable[Chunk],
    ) -> Iterator[Block]:
        with stage(self.tag, f"split-{side}", index) as metrics:
            records = nbytes = 0
            routed = self.route(side, index, plan, chunks, by_position=False, metrics=metrics)
            for block in blocks_of(routed, plan.count, self.resources):
                if (role := Role(block.channel)) != Role.WITNESS:
                    records, nbytes = records + records_in(block.rows), nbytes + block.nbytes
                yield replace(block, channel=channel_of(side, role))
            if plan.tiny is None or transport.moves_all:
                metrics.count_shuffled(records, nbytes)
            metrics.counters["spilled_bytes"] = nbytes if transport.spills(nbytes) else 0

    def hashes(self, rows: Chunk) -> tuple[Array, Array | None]:
        return value_hashes(rows[0])

    def partition_ids(self, rows: Chunk) -> Array:
        return self.strategy.partitioner._partition_ids_of_values(rows[0])

    def take(self, rows: Chunk, numbers: Array) -> Chunk:
        listed = numbers.tolist()
        return [rows[0][i] for i in listed], [rows[1][i] for i in listed]

    def add_keys(self, rows: Chunk, checksum: KeyChecksum) -> None:
        add_keys(rows[0], checksum)

    def witnesses(self, rows: Chunk, numbers: Array) -> Chunk:
        counts = Counter(map(rows[0].__getitem__, numbers.tolist()))
        return list(counts), list(counts.values())

    def build(self, side: Side, parts: Sequence[SpillBuffer]) -> BuildSide[BufferedChunks]:
        return self.joiner.build(side, parts)

    def probe_tiny(
        self,
        side: Side,
        build: BuildSide[BufferedChunks],
        partition: Iterable[Chunk],
        metrics: StageMetrics,
    ) -> Iterator[tuple[Role, Chunk]]:
        matched: set[Any] = set()
        table = self.joiner.index(side.other, build)
        made = chain.from_iterable(
            self.joiner.probe(side.other, table, partition, matched, metrics)
        )
        while records := list(islice(made, CHUNK_RECORDS)):
            yield Role.JOINED, (records, [])  # No keys: a buffer counts its first list.
        metrics.counters["output_rows"] = 0  # The task that passes them on counts them.
        yield Role.WITNESS, (list(matched), [0] * len(matched))

    def pass_on(
        self, joined: Sequence[SpillBuffer], metrics: StageMetrics
    ) -> Iterator[Iterable[Any]]:
        for records, _ in BufferedChunks(joined):
            metrics.count_output(len(records))
            yield records

    def probe_copies(
        self,
        side: Side,
        probes: Sequence[SpillBuffer],
        copies: Sequence[SpillBuffer],
        totals: Sequence[SpillBuffer],
        metrics: StageMetrics,
    ) -> Iterator[Iterable[Any]]:
        table = self.joiner.table(side.other, BufferedChunks(copies))
        chunks = BufferedChunks(probes)
        return self.joiner.probe(side.other, table, chunks, None, metrics, _counts(totals))

    def emit_lone(
        self,
        side: Side,
        lone: Sequence[SpillBuffer],
        witnesses: Sequence[SpillBuffer],
        metrics: StageMetrics,
    ) -> Iterator[Iterable[Any]]:
        return self.joiner.lone_records(side, BufferedChunks(lone), _counts(witnesses), metrics)


def _counts(witnesses: Sequence[SpillBuffer]) -> Counter[Any]:
    """Add up how many records the witnesses give each key. A key with 0 is still present."""
    counts: Counter[Any] = Counter()
    for keys, numbers in BufferedChunks(witnesses):
        counts.update(dict(zip(keys, numbers, strict=True)))
    return counts
