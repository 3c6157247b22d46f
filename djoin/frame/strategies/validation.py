"""Checks that need a whole input. Each is a task that some of the join's outputs wait for."""

from collections.abc import Sequence
from typing import Any

from djoin.compat.tasks import DataNode, TaskRef
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import Joiner
from djoin.frame.schema.batch import BatchSchema
from djoin.frame.strategies.hash_routing import Splitter
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.keys.domains import Domain, clash
from djoin.kernels.keys.encoding import kinds_in
from djoin.plan.partitioners import HashPartitioner
from djoin.plan.spec import SIDE_NAMES, Side
from djoin.plan.strategies import Shuffle, Transport
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.routing import Role, ShufflePlan


def unique_keys(
    graph: Graph, joiner: Joiner, feed: JoinInput, side: Side, transport: Transport
) -> TaskRef:
    """Shuffle the keys of a side that stays in place, so that repeats meet."""
    feed = feed.keys_only()
    choice = Shuffle(HashPartitioner(len(feed)), (True, True), spreads=True)
    splitter = Splitter(joiner, choice, transport, side, feed.in_fixed_order)
    sources = splitter.tasks(graph, feed, DataNode(None, ShufflePlan(len(feed))))
    deliveries = all_to_all(graph, sources, len(feed), transport)
    checks = [
        graph.add(graph.task("validate", i, _check_unique, joiner, side, feed.shape, delivery))
        for i, delivery in enumerate(deliveries)
    ]
    return graph.fold("validated", len, checks)


def _check_unique(joiner: Joiner, side: Side, shape: BatchSchema, delivery: ReceivedShards) -> None:
    joiner.check_unique(side, shape.concat([piece[side, Role.PLAIN] for _, piece in delivery]))


def comparable_objects(
    graph: Graph, domains: Sequence[Domain], feeds: Sequence[JoinInput]
) -> TaskRef | None:
    """Refuse keys of unknown types that have no family of values in common.

    Numbers and text rarely meet in one task, and a mixed column may lack a family in one.
    """
    unknown = [i for i, domain in enumerate(domains) if domain.kind is None]
    if not unknown:
        return None
    seen = []
    for name, feed in zip(SIDE_NAMES, feeds, strict=True):
        batches = [feed.keys_only().batch(i) for i in range(len(feed))]
        parts = [graph.task(f"kinds-{name}", i, _kinds, unknown, b) for i, b in enumerate(batches)]
        seen.append(graph.fold(f"all-kinds-{name}", _union, [graph.add(part) for part in parts]))
    return graph.add(graph.task("comparable", 0, _require_comparable, domains, *seen))


def _kinds(positions: Sequence[int], keys: Batch) -> frozenset[tuple[int, str]]:
    return frozenset((i, kind) for i in positions for kind in kinds_in(keys.columns[i]))


def _union(parts: Sequence[frozenset[Any]]) -> frozenset[Any]:
    return frozenset().union(*parts)


def _require_comparable(domains: Sequence[Domain], *seen: frozenset[tuple[int, str]]) -> None:
    for i, domain in enumerate(domains):
        left, right = ({kind for at, kind in side if at == i} for side in seen)
        if left and right and not left & right:
            raise clash(domain.names, min(left), min(right))
