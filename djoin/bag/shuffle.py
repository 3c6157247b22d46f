"""The reduce-side join.

Needs nothing. Each side that isn't in place is split by its key's partition and exchanged. A
task holds the smaller side's records by key, and the other streams past. No order is kept.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from djoin.bag.aligned import in_place
from djoin.bag.inputs import Feed
from djoin.bag.joiner import Joiner
from djoin.bag.keys import Chunk, null_flags
from djoin.bag.placing import Received, exchange, piece_limit, split
from djoin.bag.spool import Spool
from djoin.dask_internals import GraphNode, Task
from djoin.exchange.graph import Graph
from djoin.kernels.compiled import Array
from djoin.observe.recording import stage
from djoin.plan.choice import Shuffle
from djoin.plan.spec import LEFT, RIGHT, SIDE_NAMES, SIDES


def build(graph: Graph, joiner: Joiner, feeds: Sequence[Feed], choice: Shuffle) -> list[GraphNode]:
    sides = [
        moved(graph, joiner, side, feed.streams(), choice)
        if choice.moves[side]
        else in_place(graph, joiner, side, feed, choice.partitioner)
        for side, feed in zip(SIDES, feeds, strict=True)
    ]
    return [Task(None, _join, joiner, i, *pair) for i, pair in enumerate(zip(*sides, strict=True))]


def moved(
    graph: Graph, joiner: Joiner, side: int, streams: Sequence[Any], choice: Shuffle
) -> list[GraphNode]:
    graph = graph.within(SIDE_NAMES[side])
    sources = [
        graph.task("split", i, _split, joiner, choice, side, i, s) for i, s in enumerate(streams)
    ]
    return exchange(graph, sources, choice.partitioner.n, joiner.resources)


def _split(
    joiner: Joiner, choice: Shuffle, side: int, index: int, chunks: Iterable[Chunk]
) -> dict[int, Spool]:
    with stage(joiner.tag, f"split-{SIDE_NAMES[side]}", index) as note:
        place = partial(_place, choice, index, choice.spreads and not joiner.spec.nulls_equal)
        pieces = split(chunks, place, choice.partitioner.n, piece_limit(joiner.resources))
        sent = Received(list(pieces.values()))
        note.count_shuffled(sent.records, sent.nbytes)
        note.counters["spilled_bytes"] = sum(spool.spilled_bytes for spool in sent.spools)
        return pieces


def _place(choice: Shuffle, source: int, spread_nulls: bool, keys: Sequence[Any]) -> Array:
    places = choice.partitioner._place_values(keys)
    if spread_nulls and (nulls := null_flags(keys)):
        places[nulls] = source % choice.partitioner.n
    return places


def _join(
    joiner: Joiner, index: int, left: Iterable[Chunk], right: Iterable[Chunk]
) -> Iterator[Any]:
    # A side in place has no known size. The one that moved is the smaller, as a rule.
    left_size, right_size = (
        s.nbytes if isinstance(s, Received) else float("inf") for s in (left, right)
    )
    return joiner.hash_join(index, LEFT if left_size < right_size else RIGHT, left, right)
