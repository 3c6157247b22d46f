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
from djoin.bag.exec.partitioning import Received, split
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, Spool
from djoin.bag.inputs import Feed
from djoin.bag.strategies.aligned import in_place
from djoin.bag.strategies.hash_routing import Splitter, routed
from djoin.compat.expr import GraphNode, Task
from djoin.graph import Graph
from djoin.kernels.compiled import Array
from djoin.observe.metrics import Note, stage
from djoin.plan.spec import LEFT, RIGHT, SIDES
from djoin.plan.strategies import Shuffle
from djoin.shuffle.exchange import staged
from djoin.shuffle.exchange.shards import Delivery
from djoin.shuffle.routing import Role

_Spools = Mapping[tuple[int, Role], list[Spool]]


def build(graph: Graph, joiner: Joiner, feeds: Sequence[Feed], choice: Shuffle) -> list[GraphNode]:
    count, (route, streams) = choice.partitioner.n, routed(graph, joiner, feeds, choice)
    sources = [
        source
        for side in SIDES
        if choice.moves[side]
        for source in Splitter(joiner, choice, side).tasks(graph, streams[side], route)
    ]
    deliveries = [Delivery([])] * count
    if sources:
        deliveries = staged.exchange(graph, sources, count, joiner.resources.max_fan)
    placed = [
        [None] * count if moves else in_place(graph, joiner, side, feeds[side], choice.partitioner)
        for side, moves in enumerate(choice.moves)
    ]
    return [
        Task(None, _join, joiner, i, *inputs)
        for i, inputs in enumerate(zip(deliveries, *placed, strict=True))
    ]


def spools_in(delivery: Delivery) -> _Spools:
    spools: dict[tuple[int, Role], list[Spool]] = defaultdict(list)
    for _, piece in delivery:
        for side_and_role, spool in piece.items():
            spools[side_and_role].append(spool)
    return spools


def _join(
    joiner: Joiner, index: int, delivery: Delivery, *placed: Iterable[Chunk] | None
) -> Iterator[Any]:
    def outputs() -> Iterator[Iterable[Any]]:
        with stage(joiner.tag, "join", index) as note:
            spools = spools_in(delivery)
            sides = [
                Received(spools[side, Role.PLAIN]) if chunks is None else chunks
                for side, chunks in enumerate(placed)
            ]
            # A side in place has no known size. The one that moved is the smaller, as a rule.
            sizes = [s.nbytes if isinstance(s, Received) else math.inf for s in sides]
            held = LEFT if sizes[LEFT] < sizes[RIGHT] else RIGHT
            for part in _in_parts(joiner, sides, sizes[held], note):
                yield from joiner.hash_join(held, part, note)
            for side in SIDES:
                yield from _special_records(joiner, side, spools, note)

    return chain.from_iterable(outputs())


def _in_parts(
    joiner: Joiner, sides: Sequence[Iterable[Chunk]], held_bytes: float, note: Note
) -> Iterator[Sequence[Iterable[Chunk]]]:
    """Pairs of streams that hold every record of their keys, and that are small enough to join."""
    weight = MEMORY_PER_PICKLED_BYTE * held_bytes
    if not joiner.resources.spill_above < weight < math.inf:
        yield sides
        return
    count = math.ceil(2 * weight / joiner.resources.piece_bytes)
    left, right = (split(chunks, partial(_places_here, count), count, 0) for chunks in sides)
    note.counters["spilled_bytes"] = sum(s.nbytes for s in (*left.values(), *right.values()))
    for place in sorted({0, *left, *right}):
        yield left.pop(place, ()), right.pop(place, ())


def _places_here(count: int, keys: Sequence[Any]) -> Array:
    """Within one process Python's own hash will do, and it takes every key."""
    return np.fromiter((hash((key,)) % count for key in keys), np.int64, len(keys))


def _special_records(
    joiner: Joiner, side: int, spools: _Spools, note: Note
) -> Iterator[Iterable[Any]]:
    """The output of a side's records that didn't come by their key alone."""
    for records, _ in Received(spools[side, Role.JOINED]):
        note.count_output(len(records))
        yield records
    if probing := spools[side, Role.PROBING]:
        table = joiner.table(1 - side, Received(spools[1 - side, Role.COPY]))
        totals = _witnessed(spools[side, Role.WITNESS])
        yield from joiner.probe(1 - side, table, Received(probing), None, note, totals)
    if settling := spools[side, Role.SETTLING]:
        partners = _witnessed(spools[1 - side, Role.WITNESS])
        yield from joiner.settle(side, Received(settling), partners, note)


def _witnessed(spools: Sequence[Spool]) -> Counter[Any]:
    rows: Counter[Any] = Counter()
    for keys, counts in Received(spools):
        rows.update(dict(zip(keys, counts, strict=True)))
    return rows
