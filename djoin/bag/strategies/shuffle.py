"""The reduce-side join.

Needs nothing. Each side that isn't in place is split along a route and exchanged. A task holds
the smaller side's records by key, and the other streams past. If they are too many, it holds
one part of them at a time while the others wait on disk. No order is kept.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from djoin.bag.exec.joiner import Joiner
from djoin.bag.exec.keys import Chunk
from djoin.bag.exec.partitioning import BufferedChunks, split
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, SpillBuffer
from djoin.bag.inputs import KeyedBag
from djoin.bag.strategies.aligned import in_place
from djoin.bag.strategies.hash_routing import Splitter, routed
from djoin.compat.tasks import GraphNode, Task
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side
from djoin.plan.strategies import Shuffle
from djoin.shuffle.exchange import staged
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.routing import Role

_Spools = Mapping[tuple[Side, Role], list[SpillBuffer]]


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[KeyedBag], choice: Shuffle
) -> list[GraphNode]:
    count, (route, streams) = choice.partitioner.n, routed(graph, joiner, feeds, choice)
    sources = [
        source
        for side in SIDES
        if choice.moves[side]
        for source in Splitter(joiner, choice, side).tasks(graph, streams[side], route)
    ]
    deliveries = [ReceivedShards([])] * count
    if sources:
        deliveries = staged.exchange(graph, sources, count, joiner.resources.max_fan)
    placed = [
        [None] * count if moves else in_place(graph, joiner, side, feeds[side], choice.partitioner)
        for side, moves in zip(SIDES, choice.moves, strict=True)
    ]
    return [
        Task(None, _join, joiner, i, *inputs)
        for i, inputs in enumerate(zip(deliveries, *placed, strict=True))
    ]


def spools_in(delivery: ReceivedShards) -> _Spools:
    spools: dict[tuple[Side, Role], list[SpillBuffer]] = defaultdict(list)
    for _, piece in delivery:
        for side_and_role, spool in piece.items():
            spools[side_and_role].append(spool)
    return spools


def _join(
    joiner: Joiner, index: int, delivery: ReceivedShards, *placed: Iterable[Chunk] | None
) -> Iterator[Any]:
    def outputs() -> Iterator[Iterable[Any]]:
        with stage(joiner.tag, "join", index) as metrics:
            spools = spools_in(delivery)
            sides = [
                BufferedChunks(spools[side, Role.PLAIN]) if chunks is None else chunks
                for side, chunks in zip(SIDES, placed, strict=True)
            ]
            # A side in place has no known size. The one that moved is the smaller, as a rule.
            sizes = [s.nbytes if isinstance(s, BufferedChunks) else math.inf for s in sides]
            held = LEFT if sizes[LEFT] < sizes[RIGHT] else RIGHT
            for part in _in_parts(joiner, sides, sizes[held], metrics):
                yield from joiner.hash_join(held, part, metrics)
            for side in SIDES:
                yield from _special_records(joiner, side, spools, metrics)

    return chain.from_iterable(outputs())


def _in_parts(
    joiner: Joiner, sides: Sequence[Iterable[Chunk]], held_bytes: float, metrics: StageMetrics
) -> Iterator[Sequence[Iterable[Chunk]]]:
    """Pairs of streams that hold every record of their keys, and that are small enough to join."""
    weight = MEMORY_PER_PICKLED_BYTE * held_bytes
    if not joiner.resources.spill_above < weight < math.inf:
        yield sides
        return
    count = math.ceil(2 * weight / joiner.resources.target_bytes)
    left, right = (split(chunks, partial(_places_here, count), count, 0) for chunks in sides)
    metrics.counters["spilled_bytes"] = sum(s.nbytes for s in (*left.values(), *right.values()))
    for place in sorted({0, *left, *right}):
        yield left.pop(place, ()), right.pop(place, ())


def _places_here(count: int, keys: Sequence[Any]) -> Array:
    """Within one process Python's own hash will do, and it takes every key."""
    return np.fromiter((hash((key,)) % count for key in keys), np.int64, len(keys))


def _special_records(
    joiner: Joiner, side: Side, spools: _Spools, metrics: StageMetrics
) -> Iterator[Iterable[Any]]:
    """The output of a side's records that didn't come by their key alone."""
    for records, _ in BufferedChunks(spools[side, Role.JOINED]):
        metrics.count_output(len(records))
        yield records
    if probing := spools[side, Role.PROBING]:
        table = joiner.table(side.other, BufferedChunks(spools[side.other, Role.COPY]))
        totals = _witnessed(spools[side, Role.WITNESS])
        yield from joiner.probe(side.other, table, BufferedChunks(probing), None, metrics, totals)
    if settling := spools[side, Role.SETTLING]:
        partners = _witnessed(spools[side.other, Role.WITNESS])
        yield from joiner.settle(side, BufferedChunks(settling), partners, metrics)


def _witnessed(spools: Sequence[SpillBuffer]) -> Counter[Any]:
    rows: Counter[Any] = Counter()
    for keys, counts in BufferedChunks(spools):
        rows.update(dict(zip(keys, counts, strict=True)))
    return rows
