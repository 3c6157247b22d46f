"""From a join's checked arguments to a lazy bag."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from djoin.bag.exec.joiner import Joiner
from djoin.bag.exec.keys import Chunk, KeyOf
from djoin.bag.inputs import KeyedBag, as_bag, estimate_bytes, new_bag
from djoin.bag.lineage import with_lineage
from djoin.bag.strategies import aligned, broadcast, merge, shuffle
from djoin.bag.streaming import fused_streams
from djoin.compat.tasks import Task
from djoin.errors import InputError
from djoin.graph import Graph
from djoin.kernels.columns.values import as_key
from djoin.observe.metrics import JoinTag
from djoin.plan.describe import describe
from djoin.plan.layout import Layout, Lineage
from djoin.plan.planner import Planner
from djoin.plan.spec import LEFT, SIDES, JoinSpec, Side
from djoin.plan.statistics import KeyRange
from djoin.plan.strategies import (
    Aligned,
    AlignedMerge,
    Broadcast,
    JoinStrategy,
    Merge,
    Shuffle,
    Transport,
)
from djoin.runtime.resources import current_resources


def join(inputs: Sequence[Any], on: Any, own_keys: Sequence[Any], spec: JoinSpec) -> Any:
    keys = _keys(on, own_keys, spec)
    feeds = [KeyedBag(as_bag(inputs[s], f"The {s} side"), keys[s]) for s in SIDES]
    facts, resources = [feed.stats() for feed in feeds], current_resources()
    for side in Planner(spec, facts, resources).needs_key_pass():
        facts[side] = replace(facts[side], key_ranges=_measured_spans(feeds[side], side))
    planner = Planner(spec, facts, resources)
    choice = planner.choose()
    text = "" if spec.how == "cross" else " = ".join(dict.fromkeys(map(str, keys)))
    plan = describe(planner, choice, Transport(False, resources.max_fan), text)

    graph = Graph(uuid.uuid4().hex)
    joiner = Joiner(replace(JoinTag.new(spec.name, plan), variant=graph.token), spec, resources)
    match choice:
        case Shuffle():
            outputs = shuffle.build(graph, joiner, feeds, choice)
        case Broadcast():
            outputs = broadcast.build(graph, joiner, feeds, choice)
        case Aligned() | AlignedMerge():
            outputs = aligned.build(graph, joiner, feeds, choice)
        case Merge():
            outputs = merge.build(graph, joiner, feeds, choice)
    known = Lineage(_layouts(spec, choice, keys[LEFT]), plan)
    result = new_bag(graph, f"{plan.strategy}-join", outputs, feeds, known)
    if spec.npartitions not in (None, result.npartitions):
        return with_lineage(result.repartition(npartitions=spec.npartitions), Lineage(plan=plan))
    return result


def _keys(on: Any, own_keys: Sequence[Any], spec: JoinSpec) -> list[KeyOf]:
    if spec.how == "cross":
        return [KeyOf(_same_for_all)] * 2
    if all(key is None for key in own_keys):
        return [KeyOf.parse(on, "on")] * 2
    if on is not None:
        raise InputError("Pass on=, or left_on= and right_on=, but not both.")
    left, right = (KeyOf.parse(own_keys[side], f"{side}_on") for side in SIDES)
    if left.items and right.items and len(left.items) != len(right.items):
        raise InputError(
            f"The left key has {len(left.items)} item(s), but the right has {len(right.items)}."
        )
    return [left, right]


def _same_for_all(record: Any) -> int:
    return 0


def _layouts(spec: JoinSpec, choice: JoinStrategy, left_key: KeyOf) -> list[Layout]:
    """Only left records alone still have the key. A pair's key is another function."""
    if not spec.is_semi_or_anti or isinstance(choice, Broadcast | Merge):
        return []
    if isinstance(choice, Shuffle) and choice.spreads:
        return []
    return [Layout((left_key,), choice.partitioner, isinstance(choice, AlignedMerge))]


def _measured_spans(feed: KeyedBag, side: Side) -> list[KeyRange]:
    """Stream the keys once, now, to find each partition's bounds and check its order."""
    streams = fused_streams([feed], [(0, i) for i in range(len(feed))])
    outputs = [Task(None, _measure, side, i, stream) for (_, i), stream in streams.items()]
    key_ranges: list[KeyRange] = new_bag(
        Graph(uuid.uuid4().hex), "keys", outputs, [feed], Lineage()
    ).compute()
    return key_ranges


def _measure(side: Side, index: int, chunks: Iterable[Chunk]) -> list[KeyRange]:
    label, nbytes = f"partition {index}", 0
    ends: list[Any] = []
    for keys, records in merge.in_order(side, [(label, chunks)]):
        ends = [ends[0] if ends else keys[0], keys[-1]]
        nbytes += estimate_bytes([records]) or 0
    return [KeyRange(as_key(ends[0]), as_key(ends[1]), index, label, nbytes)] if ends else []
