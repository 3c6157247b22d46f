"""The reduce-side join.

Needs nothing. Each side that isn't in place is split along a route and exchanged. A task then
holds one partition of each side, or if that is too much, one part of it at a time while the
others wait on disk. The output is in no order.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.hash_index import BuildSide
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import Joiner
from djoin.frame.exec.validation import require_placed
from djoin.frame.strategies.hash_routing import Splitter, route_node
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.hash.buckets import key_hashes, subpartition_ids
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import SIDES, Side, by_side
from djoin.plan.strategies import Shuffle, Transport
from djoin.runtime.limits import require_key_fits
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.serialization import SpilledShard
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.spill import SpillFile
from djoin.shuffle.routing import Role


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[JoinInput], choice: Shuffle, transport: Transport
) -> list[GraphNode]:
    count, route = choice.partitioner.n, route_node(graph, joiner, feeds, choice)
    sources = [
        source
        for side, feed in zip(SIDES, feeds, strict=True)
        if choice.moves[side]
        for source in Splitter(joiner, choice, transport, side, feed.in_fixed_order).tasks(
            graph, feed, route
        )
    ]
    deliveries = (
        all_to_all(graph, sources, count, transport) if sources else [ReceivedShards([])] * count
    )
    outputs = []
    for i, delivery in enumerate(deliveries):
        in_place = [None if choice.moves[side] else feeds[side].batch(i) for side in SIDES]
        outputs.append(Task(None, _join, joiner, choice, i, delivery, *in_place))
    return outputs


def _join(
    joiner: Joiner, choice: Shuffle, index: int, delivery: ReceivedShards, *in_place: Batch | None
) -> pd.DataFrame:
    with stage(joiner.tag, "join", index) as metrics:
        placed = [
            (side, batch) for side, batch in zip(SIDES, in_place, strict=True) if batch is not None
        ]
        for side, batch in placed:
            keys = joiner.keys_of(batch)
            require_placed(side, keys, choice.partitioner, index, joiner.spec.nulls_equal)
        special: dict[tuple[Side, Role], list[Batch]] = defaultdict(list)

        def plain() -> Iterator[tuple[int, Batch]]:
            """Sets the other roles' rows aside as it goes, so that each piece loads once."""
            yield from placed
            for _, piece in delivery:
                for (side, role), batch in piece.items():
                    if role == Role.PLAIN:
                        yield side, batch
                    else:
                        special[side, role].append(batch)

        def outputs() -> Iterator[Batch]:
            nbytes = delivery.nbytes + sum(batch.nbytes for _, batch in placed)
            for batches in _in_parts(joiner, plain(), nbytes, metrics):
                yield joiner.hash_join(batches, metrics)
            for side in SIDES:
                yield from _special_rows(joiner, side, special, metrics)

        return joiner.output.frame(outputs(), metrics)


def _in_parts(
    joiner: Joiner, pieces: Iterable[tuple[int, Batch]], nbytes: int, metrics: StageMetrics
) -> Iterator[list[Batch]]:
    """Pairs of batches that hold every row of their keys, and that are small enough to join."""
    if nbytes <= joiner.resources.spill_above:
        yield joiner.by_side(list(pieces))
        return
    count, file = math.ceil(2 * nbytes / joiner.resources.target_bytes), SpillFile()
    parts: dict[int, list[tuple[int, SpilledShard]]] = defaultdict(list)
    try:
        for side, batch in pieces:
            places = subpartition_ids(key_hashes(joiner.keys_of(batch).columns)[0], count)
            for place, rows in batch.split(places, count).items():
                parts[place].append((side, file.spill(rows)))
        metrics.counters["spilled_bytes"] = file.nbytes
        for part in list(parts.values()) or [[]]:
            require_key_fits(sum(parked.nbytes for _, parked in part), joiner.resources)
            yield joiner.by_side([(side, parked.load()) for side, parked in part])
    finally:
        file.remove()


def _special_rows(
    joiner: Joiner,
    side: Side,
    pieces: Mapping[tuple[Side, Role], list[Batch]],
    metrics: StageMetrics,
) -> Iterator[Batch]:
    """The output of a side's rows that didn't come by their key alone."""
    yield from pieces.get((side, Role.JOINED), ())
    if probing := pieces.get((side, Role.PROBING)):
        copies = joiner.input_schemas[side.other].concat(pieces.get((side.other, Role.COPY), []))
        held, batch = joiner.hold(side.other, copies), Batch.concat(probing)
        matches, batches = (
            joiner.probe(side, batch, held, metrics),
            by_side(side, batch, held.batch),
        )
        joiner.guard(batches, side.other, matches, Batch.concat(pieces[side, Role.WITNESS]))
        yield joiner.probed_rows(batches, side.other, matches)
    if settling := pieces.get((side, Role.SETTLING)):
        witnesses = (
            joiner.input_schemas[side.other]
            .keys_only()
            .concat(pieces.get((side.other, Role.WITNESS), []))
        )
        batch = Batch.concat(settling)
        joiner.check_unique(side, batch)
        matches = joiner.probe(side, batch, BuildSide(witnesses, joiner.encoder()), metrics)
        yield joiner.lone_rows(side, batch, matches.probe_matched())
