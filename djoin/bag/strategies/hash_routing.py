"""A shuffle's first half: sample both sides, plan the route, and split each partition by it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import numpy as np

from djoin.bag.exec.build_side import BuildSide, hold
from djoin.bag.exec.joiner import Joiner
from djoin.bag.exec.keys import CHUNK_RECORDS, Chunk
from djoin.bag.exec.partitioning import BufferedChunks, pieces_of, shard_limit
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, SpillBuffer
from djoin.bag.inputs import KeyedBag
from djoin.compat.tasks import DataNode, GraphNode, List, Task
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import partition_ids, value_hashes
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.spec import SIDE_NAMES, SIDES, Side
from djoin.plan.strategies import Shuffle
from djoin.shuffle.routing import Role, ShufflePlan
from djoin.shuffle.sampling import KeySketch, SkewSampler

Piece = dict[tuple[Side, Role], SpillBuffer]  # What one source has for one task, by side and role
_Dealt = Iterator[tuple[Role, int, Chunk]]


def routed(
    graph: Graph, joiner: Joiner, feeds: Sequence[KeyedBag], choice: Shuffle
) -> tuple[GraphNode, list[list[GraphNode]]]:
    """The route, and each side's streams.

    Each partition waits for the route in a spool. Dask would keep it as a list, and send that
    record by record.
    """
    by_hash = isinstance(choice.partitioner, HashPartitioner)
    sampler = SkewSampler(
        joiner.spec, choice, joiner.resources, [len(feed) for feed in feeds], by_hash
    )
    streams = [feed.streams() for feed in feeds]
    if not sampler.is_needed:
        return DataNode(None, ShufflePlan(choice.partitioner.n)), streams
    digests = []
    for side, name in zip(SIDES, SIDE_NAMES, strict=True):
        own, sampled, parts = graph.within(name), set(sampler.partitions(side)), []
        for i, stream in enumerate(streams[side]):
            if i in sampled:
                found = own.add(own.task("sample", i, _sample, joiner, sampler, side, i, stream))
                streams[side][i] = Task(None, attrgetter("spool"), found)
                parts.append(own.add(own.task("digest", i, attrgetter("digest"), found)))
            elif choice.moves[side]:
                limit = shard_limit(joiner.resources)
                streams[side][i] = own.add(own.task("keys", i, SpillBuffer.of, stream, limit))
        digests.append(own.fold("digests", sampler.merge, parts))
    return graph.add(graph.task("route", 0, _route, joiner, sampler, List(*digests))), streams


@dataclass(frozen=True)
class _Sampled:
    spool: SpillBuffer
    digest: KeySketch

    def __sizeof__(self) -> int:
        return self.spool.nbytes


def _sample(
    joiner: Joiner, sampler: SkewSampler, side: Side, index: int, chunks: Iterable[Chunk]
) -> _Sampled:
    with stage(joiner.tag, f"sample-{side}", index) as metrics:
        spool, found = SpillBuffer(shard_limit(joiner.resources)), [np.empty(0, np.uint32)]
        for chunk in chunks:
            spool.add(chunk)
            hashes, nulls = value_hashes(chunk[0])
            found.append(hashes if nulls is None or joiner.spec.nulls_equal else hashes[~nulls])
        metrics.rows_in, nbytes = spool.records, MEMORY_PER_PICKLED_BYTE * spool.nbytes
        return _Sampled(spool, sampler.digest(side, np.concatenate(found), None, nbytes, spool))


def _route(joiner: Joiner, sampler: SkewSampler, digests: Sequence[KeySketch]) -> ShufflePlan:
    with stage(joiner.tag, "route", 0) as metrics:
        route = sampler.route(digests)
        metrics.counters["hot_keys"] = len(route.hot)
        if route.tiny is None:
            return route
        held = hold(joiner, route.tiny, route.held)
        metrics.counters["broadcast_bytes"] = held.received.nbytes
        return replace(route, held=held)


@dataclass(frozen=True)
class Splitter:
    joiner: Joiner
    choice: Shuffle
    side: Side

    def tasks(self, graph: Graph, streams: Sequence[GraphNode], route: GraphNode) -> list[Task]:
        name = f"split-{self.side}"
        return [graph.task(name, i, self._split, i, route, s) for i, s in enumerate(streams)]

    def _split(self, index: int, route: ShufflePlan, chunks: Iterable[Chunk]) -> dict[int, Piece]:
        with stage(self.joiner.tag, f"split-{self.side}", index) as metrics:
            pieces: dict[int, Piece] = defaultdict(dict)
            deal = self._dealt if route.tiny is None else self._beside_tiny
            for role, place, chunk in deal(index, route, chunks, metrics):
                if (self.side, role) not in pieces[place]:
                    pieces[place][self.side, role] = SpillBuffer(shard_limit(self.joiner.resources))
                pieces[place][self.side, role].add(chunk)
            sent = BufferedChunks(
                [s for p in pieces.values() for (_, role), s in p.items() if role != Role.WITNESS]
            )
            if route.tiny is None:
                metrics.count_shuffled(sent.records, sent.nbytes)
            metrics.counters["spilled_bytes"] = sum(spool.spilled_bytes for spool in sent.spools)
            return dict(pieces)

    def _dealt(
        self, index: int, route: ShufflePlan, chunks: Iterable[Chunk], metrics: StageMetrics
    ) -> _Dealt:
        key_filter, witnesses = route.filters[self.side], Counter[Any]()
        for chunk in chunks:
            if self.choice.spreads or key_filter:
                hashes, nulls = value_hashes(chunk[0])
            if key_filter and (kept := key_filter.passes(hashes, None, nulls)) is not None:
                metrics.count_filtered(self.side, kept, nulls)
                chunk, hashes = _take(chunk, np.flatnonzero(kept)), hashes[kept]
                nulls = None if nulls is None else nulls[kept]
            if not self.choice.spreads:
                places = self.choice.partitioner._partition_ids_of_values(chunk[0])
                yield from _in_role(Role.PLAIN, chunk, places, route.count)
                continue
            deal = route.deal(self.joiner.spec, self.side, hashes, nulls, index, 0)
            for slot, piece in pieces_of(chunk, deal.slots, route.slot_count):
                yield *route.role_and_place(slot), piece
            if len(deal.copied):
                rows, places = route.to_every_salt(hashes[deal.copied])
                yield from _in_role(Role.COPY, _take(chunk, deal.copied[rows]), places, route.count)
            witnesses.update(_take(chunk, deal.witnessed)[0])
        if witnesses:
            chunk = list(witnesses), list(witnesses.values())
            rows, places = route.to_every_salt(value_hashes(chunk[0])[0])
            yield from _in_role(Role.WITNESS, _take(chunk, rows), places, route.count)

    def _beside_tiny(
        self, index: int, route: ShufflePlan, chunks: Iterable[Chunk], metrics: StageMetrics
    ) -> _Dealt:
        """Join here, as a broadcast does. The tiny side's own records settle by their hash."""
        held: BuildSide = route.held
        count, role = route.settling_places(self.joiner.resources), Role.SETTLING
        if self.side != route.tiny:
            met: set[Any] = set()
            table = held.table(self.joiner)
            made = chain.from_iterable(
                self.joiner.probe(self.side.other, table, chunks, met, metrics)
            )
            while records := list(islice(made, CHUNK_RECORDS)):
                yield Role.JOINED, index % route.count, (records, [])
            metrics.counters["output_rows"] = 0  # The task that gives them out counts them.
            chunks, role = [(list(met), [0] * len(met))], Role.WITNESS
        for chunk in chunks:
            yield from _in_role(role, chunk, partition_ids(value_hashes(chunk[0])[0], count), count)


def _in_role(role: Role, chunk: Chunk, places: Array, count: int) -> _Dealt:
    return ((role, place, piece) for place, piece in pieces_of(chunk, places, count))


def _take(chunk: Chunk, rows: Array) -> Chunk:
    numbers = rows.tolist()
    return [chunk[0][i] for i in numbers], [chunk[1][i] for i in numbers]
