"""A shuffle's first half: sample both sides, plan the route, and split each partition by it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import numpy as np

from djoin.bag.exec.build_side import Held, hold
from djoin.bag.exec.joiner import Joiner
from djoin.bag.exec.keys import CHUNK_RECORDS, Chunk
from djoin.bag.exec.partitioning import Received, piece_limit, pieces_of
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, Spool
from djoin.bag.inputs import Feed
from djoin.compat.expr import DataNode, GraphNode, List, Task
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import places_of, value_hashes
from djoin.observe.metrics import Note, stage
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.spec import SIDE_NAMES
from djoin.plan.strategies import Shuffle
from djoin.shuffle.routing import Role, Route
from djoin.shuffle.sampling import Digest, Scout

Piece = dict[tuple[int, Role], Spool]  # What one source has for one task, by side and role
_Dealt = Iterator[tuple[Role, int, Chunk]]


def routed(
    graph: Graph, joiner: Joiner, feeds: Sequence[Feed], choice: Shuffle
) -> tuple[GraphNode, list[list[GraphNode]]]:
    """The route, and each side's streams.

    Each partition waits for the route in a spool. Dask would keep it as a list, and send that
    record by record.
    """
    by_hash = isinstance(choice.partitioner, HashPartitioner)
    scout = Scout(joiner.spec, choice, joiner.resources, [len(feed) for feed in feeds], by_hash)
    streams = [feed.streams() for feed in feeds]
    if not scout.is_needed:
        return DataNode(None, Route(choice.partitioner.n)), streams
    digests = []
    for side, name in enumerate(SIDE_NAMES):
        own, sampled, parts = graph.within(name), set(scout.partitions(side)), []
        for i, stream in enumerate(streams[side]):
            if i in sampled:
                found = own.add(own.task("sample", i, _sample, joiner, scout, side, i, stream))
                streams[side][i] = Task(None, attrgetter("spool"), found)
                parts.append(own.add(own.task("digest", i, attrgetter("digest"), found)))
            elif choice.moves[side]:
                limit = piece_limit(joiner.resources)
                streams[side][i] = own.add(own.task("keys", i, Spool.of, stream, limit))
        digests.append(own.fold("digests", scout.merge, parts))
    return graph.add(graph.task("route", 0, _route, joiner, scout, List(*digests))), streams


@dataclass(frozen=True)
class _Sampled:
    spool: Spool
    digest: Digest

    def __sizeof__(self) -> int:
        return self.spool.nbytes


def _sample(
    joiner: Joiner, scout: Scout, side: int, index: int, chunks: Iterable[Chunk]
) -> _Sampled:
    with stage(joiner.tag, f"sample-{SIDE_NAMES[side]}", index) as note:
        spool, found = Spool(piece_limit(joiner.resources)), [np.empty(0, np.uint32)]
        for chunk in chunks:
            spool.add(chunk)
            hashes, nulls = value_hashes(chunk[0])
            found.append(hashes if nulls is None or joiner.spec.nulls_equal else hashes[~nulls])
        note.rows_in, nbytes = spool.records, MEMORY_PER_PICKLED_BYTE * spool.nbytes
        return _Sampled(spool, scout.digest(side, np.concatenate(found), None, nbytes, spool))


def _route(joiner: Joiner, scout: Scout, digests: Sequence[Digest]) -> Route:
    with stage(joiner.tag, "route", 0) as note:
        route = scout.route(digests)
        note.counters["hot_keys"] = len(route.hot)
        if route.tiny is None:
            return route
        held = hold(joiner, route.tiny, route.held)
        note.counters["broadcast_bytes"] = held.received.nbytes
        return replace(route, held=held)


@dataclass(frozen=True)
class Splitter:
    joiner: Joiner
    choice: Shuffle
    side: int

    def tasks(self, graph: Graph, streams: Sequence[GraphNode], route: GraphNode) -> list[Task]:
        name = f"split-{SIDE_NAMES[self.side]}"
        return [graph.task(name, i, self._split, i, route, s) for i, s in enumerate(streams)]

    def _split(self, index: int, route: Route, chunks: Iterable[Chunk]) -> dict[int, Piece]:
        with stage(self.joiner.tag, f"split-{SIDE_NAMES[self.side]}", index) as note:
            pieces: dict[int, Piece] = defaultdict(dict)
            deal = self._dealt if route.tiny is None else self._beside_tiny
            for role, place, chunk in deal(index, route, chunks, note):
                if (self.side, role) not in pieces[place]:
                    pieces[place][self.side, role] = Spool(piece_limit(self.joiner.resources))
                pieces[place][self.side, role].add(chunk)
            sent = Received(
                [s for p in pieces.values() for (_, role), s in p.items() if role != Role.WITNESS]
            )
            if route.tiny is None:
                note.count_shuffled(sent.records, sent.nbytes)
            note.counters["spilled_bytes"] = sum(spool.spilled_bytes for spool in sent.spools)
            return dict(pieces)

    def _dealt(self, index: int, route: Route, chunks: Iterable[Chunk], note: Note) -> _Dealt:
        key_filter, witnesses = route.filters[self.side], Counter[Any]()
        for chunk in chunks:
            if self.choice.spreads or key_filter:
                hashes, nulls = value_hashes(chunk[0])
            if key_filter and (kept := key_filter.passes(hashes, None, nulls)) is not None:
                note.count_filtered(self.side, kept, nulls)
                chunk, hashes = _take(chunk, np.flatnonzero(kept)), hashes[kept]
                nulls = None if nulls is None else nulls[kept]
            if not self.choice.spreads:
                places = self.choice.partitioner._place_values(chunk[0])
                yield from _in_role(Role.PLAIN, chunk, places, route.count)
                continue
            deal = route.deal(self.joiner.spec, self.side, hashes, nulls, index, 0)
            for slot, piece in pieces_of(chunk, deal.slots, route.slot_count):
                yield *route.role_and_place(slot), piece
            if len(deal.copied):
                rows, places = route.to_every_lane(hashes[deal.copied])
                yield from _in_role(Role.COPY, _take(chunk, deal.copied[rows]), places, route.count)
            witnesses.update(_take(chunk, deal.witnessed)[0])
        if witnesses:
            chunk = list(witnesses), list(witnesses.values())
            rows, places = route.to_every_lane(value_hashes(chunk[0])[0])
            yield from _in_role(Role.WITNESS, _take(chunk, rows), places, route.count)

    def _beside_tiny(self, index: int, route: Route, chunks: Iterable[Chunk], note: Note) -> _Dealt:
        """Join here, as a broadcast does. The tiny side's own records settle by their hash."""
        held: Held = route.held
        count, role = route.settling_places(self.joiner.resources), Role.SETTLING
        if self.side != route.tiny:
            met: set[Any] = set()
            table = held.table(self.joiner)
            made = chain.from_iterable(self.joiner.probe(1 - self.side, table, chunks, met, note))
            while records := list(islice(made, CHUNK_RECORDS)):
                yield Role.JOINED, index % route.count, (records, [])
            note.counters["output_rows"] = 0  # The task that gives them out counts them.
            chunks, role = [(list(met), [0] * len(met))], Role.WITNESS
        for chunk in chunks:
            yield from _in_role(role, chunk, places_of(value_hashes(chunk[0])[0], count), count)


def _in_role(role: Role, chunk: Chunk, places: Array, count: int) -> _Dealt:
    return ((role, place, piece) for place, piece in pieces_of(chunk, places, count))


def _take(chunk: Chunk, rows: Array) -> Chunk:
    numbers = rows.tolist()
    return [chunk[0][i] for i in numbers], [chunk[1][i] for i in numbers]
