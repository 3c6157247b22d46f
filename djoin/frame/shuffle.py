"""The reduce-side join.

Needs nothing. Each side that isn't in place is split by its key's partition and exchanged;
a task then holds one partition of each side. The output is in no order.
"""

from collections.abc import Sequence

import pandas as pd

from djoin.dask_internals import GraphNode, List, Task
from djoin.exchange import all_to_all
from djoin.exchange.graph import Graph
from djoin.exchange.parcel import Delivery
from djoin.frame.checks import require_placed
from djoin.frame.feed import Feed
from djoin.frame.joiner import Joiner
from djoin.kernels.batch import Batch
from djoin.kernels.buckets import buckets
from djoin.observe.recording import stage
from djoin.plan.choice import Shuffle, Transport
from djoin.plan.spec import SIDE_NAMES, SIDES


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[Feed], choice: Shuffle, transport: Transport
) -> list[GraphNode]:
    count = choice.partitioner.n
    sources = [
        source
        for side in SIDES
        if choice.moves[side]
        for source in split_tasks(graph, joiner, feeds[side], side, choice)
    ]
    deliveries = all_to_all(graph, sources, count, transport) if sources else [List()] * count
    outputs = []
    for i, delivery in enumerate(deliveries):
        in_place = [None if choice.moves[side] else feeds[side].batch(i) for side in SIDES]
        outputs.append(Task(None, _join, joiner, choice, i, delivery, *in_place))
    return outputs


def split_tasks(graph: Graph, joiner: Joiner, feed: Feed, side: int, choice: Shuffle) -> list[Task]:
    """Sources whose pieces are ``(side, batch)``."""
    return [
        graph.task(f"split-{SIDE_NAMES[side]}", i, _split, joiner, choice, side, i, feed.batch(i))
        for i in range(len(feed))
    ]


def _split(
    joiner: Joiner, choice: Shuffle, side: int, index: int, batch: Batch
) -> dict[int, tuple[int, Batch]]:
    with stage(joiner.tag, f"split-{SIDE_NAMES[side]}", index) as note:
        keys, count = batch.leading(len(joiner.domains)), choice.partitioner.n
        if choice.spreads and not joiner.spec.nulls_equal:
            places, nulls = buckets(keys.columns, count)
            if nulls is not None:
                # By source, not by turns: a rerun may get its rows in another order.
                places[nulls] = index % count
        else:
            places = choice.partitioner._place(keys)
        if note.tracked:
            note.count_shuffled(len(batch), batch.nbytes)
        return {i: (side, piece) for i, piece in batch.split(places, count).items()}


def _join(
    joiner: Joiner, choice: Shuffle, index: int, delivery: Delivery, *in_place: Batch | None
) -> pd.DataFrame:
    with stage(joiner.tag, "join", index) as note:
        batches = []
        for side, batch in enumerate(in_place):
            if batch is None:
                batch = joiner.shapes[side].concat([b for _, (s, b) in delivery if s == side])
            else:
                keys = batch.leading(len(joiner.domains))
                require_placed(side, keys, choice.partitioner, index, joiner.spec.nulls_equal)
            batches.append(batch)
        return joiner.hash_join(batches, note)
