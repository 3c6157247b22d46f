"""A shuffle's first half: sample both sides, plan the route, and split each partition by it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from djoin.compat.tasks import DataNode, GraphNode, List, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import Joiner
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import buckets, key_hashes
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.domains import key_type
from djoin.kernels.keys.encoding import Encoder
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import SIDE_NAMES, SIDES, Side, by_side
from djoin.plan.strategies import Shuffle, Transport
from djoin.shuffle.routing import Role, ShufflePlan
from djoin.shuffle.sampling import KeySketch, SkewSampler

Piece = dict[tuple[Side, Role], Batch]  # What one source has for one task, by side and role


def route_node(
    graph: Graph, joiner: Joiner, feeds: Sequence[JoinInput], choice: Shuffle
) -> GraphNode:
    # The join task checks what object keys are, so it must see them all.
    typed = all(key_type(t) is not None for feed in feeds for t in feed.shape.keys_only().dtypes)
    sampler = SkewSampler(
        joiner.spec, choice, joiner.resources, [len(feed) for feed in feeds], typed
    )
    if not sampler.is_needed:
        return DataNode(None, ShufflePlan(choice.partitioner.n))
    digests = []
    for side, name in zip(SIDES, SIDE_NAMES, strict=True):
        feed = feeds[side] if sampler.may_be_tiny(side) else feeds[side].keys_only()
        tasks = [
            graph.task(f"sample-{name}", i, _digest, joiner, sampler, side, i, feed.batch(i))
            for i in sampler.partitions(side)
        ]
        digests.append(graph.fold(f"digest-{name}", sampler.merge, list(map(graph.add, tasks))))
    return graph.add(graph.task("route", 0, _route, joiner, sampler, List(*digests)))


def _words(joiner: Joiner, keys: Batch) -> Array | None:
    """Numbers that are ordered as the keys are, where that comes cheap."""
    forms = [domain.form for domain in joiner.domains]
    if joiner.spec.nulls_equal or forms not in (["integer"], ["float"], ["ticks"]):
        return None
    return Encoder(joiner.domains).encode(keys).values


def _digest(
    joiner: Joiner, sampler: SkewSampler, side: Side, index: int, batch: Batch
) -> KeySketch:
    with stage(joiner.tag, f"sample-{side}", index) as metrics:
        metrics.rows_in, keys = len(batch), joiner.keys_of(batch)
        (hashes, nulls), words = key_hashes(keys.columns), _words(joiner, keys)
        if nulls is not None and not joiner.spec.nulls_equal:
            hashes, words = hashes[~nulls], None if words is None else words[~nulls]
        unread = len(joiner.input_schemas[side].fields) - len(batch.columns)
        return sampler.digest(side, hashes, words, batch.nbytes + 8 * unread * len(batch), batch)


def _route(joiner: Joiner, sampler: SkewSampler, digests: Sequence[KeySketch]) -> ShufflePlan:
    with stage(joiner.tag, "route", 0) as metrics:
        route = sampler.route(digests)
        metrics.counters["hot_keys"] = len(route.hot)
        if route.tiny is None:
            return route
        held = joiner.hold(route.tiny, Batch.concat(route.held))
        metrics.counters["broadcast_bytes"] = held.batch.nbytes
        return replace(route, held=held)


@dataclass(frozen=True)
class Splitter:
    joiner: Joiner
    choice: Shuffle
    transport: Transport
    side: Side
    in_fixed_order: bool

    def tasks(self, graph: Graph, feed: JoinInput, route: GraphNode) -> list[Task]:
        name = f"split-{self.side}"
        return [graph.task(name, i, self._split, i, route, feed.batch(i)) for i in range(len(feed))]

    def _split(self, index: int, route: ShufflePlan, batch: Batch) -> dict[int, Piece]:
        with stage(self.joiner.tag, f"split-{self.side}", index) as metrics:
            pieces: dict[int, Piece] = defaultdict(dict)
            if route.tiny is None:
                found = self._dealt(index, route, batch, metrics)
            else:
                found = self._beside_tiny(index, route, batch, metrics)
            for role, place, rows in found:
                pieces[place][self.side, role] = rows
            sent = [rows for role, _, rows in found if role != Role.WITNESS]
            nbytes = sum(rows.nbytes for rows in sent) if metrics.tracked else 0
            if route.tiny is None or self.transport.peer_to_peer:
                metrics.count_shuffled(sum(map(len, sent)), nbytes)
            metrics.counters["spilled_bytes"] = nbytes if self.transport.on_disk else 0
            metrics.rows_in = len(batch)
            return dict(pieces)

    def _dealt(
        self, index: int, route: ShufflePlan, batch: Batch, metrics: StageMetrics
    ) -> list[tuple[Role, int, Batch]]:
        keys, key_filter = self.joiner.keys_of(batch), route.filters[self.side]
        if self.choice.spreads or key_filter:
            hashes, nulls = key_hashes(keys.columns)
        if (
            key_filter
            and (kept := key_filter.passes(hashes, _words(self.joiner, keys), nulls)) is not None
        ):
            rows = np.flatnonzero(kept)
            metrics.count_filtered(self.side, kept, nulls)
            batch, hashes = batch.take(rows), hashes[rows]
            keys, nulls = self.joiner.keys_of(batch), None if nulls is None else nulls[rows]
        if not self.choice.spreads:
            pieces = batch.split(self.choice.partitioner._partition_ids(keys), route.count)
            return [(Role.PLAIN, place, rows) for place, rows in pieces.items()]
        deal = route.deal(self.joiner.spec, self.side, hashes, nulls, index, self.in_fixed_order)
        pieces = batch.split(deal.slots, route.slot_count)
        found = [(*route.role_and_place(slot), rows) for slot, rows in pieces.items()]
        if len(deal.copied):
            found += _lent(route, Role.COPY, batch.take(deal.copied), hashes[deal.copied])
        if len(deal.witnessed):
            firsts, witnesses = self._witnesses(keys.take(deal.witnessed))
            found += _lent(route, Role.WITNESS, witnesses, hashes[deal.witnessed[firsts]])
        return found

    def _witnesses(self, keys: Batch) -> tuple[Array, Batch]:
        """One row of each key, and those keys with a column of their counts."""
        firsts, counts = HashTable(self.joiner.encoder().learn(keys)[0]).distinct()
        return firsts, Batch([*keys.take(firsts).columns, pa.array(counts)], len(firsts))

    def _beside_tiny(
        self, index: int, route: ShufflePlan, batch: Batch, metrics: StageMetrics
    ) -> list[tuple[Role, int, Batch]]:
        """Join here, as a broadcast does. The tiny side's own rows settle by their hash."""
        joiner, held = self.joiner, route.held
        found, role = [], Role.SETTLING
        if self.side != route.tiny:
            matches = joiner.probe(self.side, batch, held, metrics)
            made = joiner.probed_rows(
                by_side(self.side, batch, held.batch), self.side.other, matches
            )
            found.append((Role.JOINED, index % route.count, made))
            met = np.flatnonzero(matches.build_matched())
            batch, role = joiner.keys_of(held.batch).take(met), Role.WITNESS
        count = route.settling_places(joiner.resources)
        pieces = batch.split(buckets(joiner.keys_of(batch).columns, count), count)
        return found + [(role, place, rows) for place, rows in pieces.items()]


def _lent(
    route: ShufflePlan, role: Role, batch: Batch, hashes: Array
) -> list[tuple[Role, int, Batch]]:
    rows, places = route.to_every_salt(hashes)
    return [(role, at, part) for at, part in batch.take(rows).split(places, route.count).items()]
