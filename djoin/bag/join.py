"""Plan a join of two bags, and build its lazy result with the chosen strategy."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from djoin.bag.exec.joiner import BagJoiner
from djoin.bag.exec.keys import Chunk, KeyOf
from djoin.bag.exec.partitioning import transport_for
from djoin.bag.inputs import KeyedBag, TableRecords, as_bag, estimate_bytes, new_bag
from djoin.bag.lineage import with_lineage
from djoin.bag.strategies import aligned, broadcast, merge, shuffle
from djoin.bag.streaming import fused_streams
from djoin.compat.client import require_blocking_allowed
from djoin.compat.tasks import Task
from djoin.errors import InputError
from djoin.graph import Graph
from djoin.kernels.columns.values import as_key
from djoin.observe.metrics import JoinTag
from djoin.plan.describe import describe
from djoin.plan.layout import Layout, Lineage
from djoin.plan.selection import choose_join, needs_key_pass
from djoin.plan.spec import LEFT, SIDES, JoinSpec, Side
from djoin.plan.statistics import KeyRange, OutputStats
from djoin.plan.strategies import (
    Aligned,
    AlignedMerge,
    Broadcast,
    JoinStrategy,
    Merge,
    Shuffle,
)
from djoin.runtime.resources import current_resources


def join(inputs: Sequence[Any], on: Any, side_keys: Sequence[Any], spec: JoinSpec) -> Any:
    """Return the lazy join of two inputs, each a bag, an iterable of records or a table's.

    ``side_keys`` holds ``left_on`` and ``right_on``. Nothing is computed, except that a forced
    merge reads the keys of a side whose key ranges aren't known.
    """
    keys = _keys(on, side_keys, spec)
    sides = [_keyed(inputs[side], keys[side], f"The {side} side") for side in SIDES]
    stats, resources = [keyed.stats() for keyed in sides], current_resources()
    for side in needs_key_pass(spec, stats, resources):
        stats[side] = replace(stats[side], key_ranges=_measure_key_ranges(sides[side], side))
    choice = choose_join(spec, stats, resources, OutputStats(), None)
    keys_text = "" if spec.how == "cross" else " = ".join(dict.fromkeys(map(str, keys)))
    strategy, most = choice.strategy, max(map(len, sides))
    count = strategy.partitioner.n if isinstance(strategy, Shuffle) else most
    transport = transport_for(stats, count, resources)
    plan = describe(spec, replace(choice, transport=transport), keys_text)

    graph = Graph(uuid.uuid4().hex)
    joiner = BagJoiner(replace(JoinTag.new(spec.name, plan), variant=graph.token), spec, resources)
    match strategy:
        case Shuffle():
            outputs = shuffle.outputs(graph, joiner, sides, strategy, transport)
        case Broadcast():
            outputs = broadcast.outputs(graph, joiner, sides, strategy, transport)
        case Aligned() | AlignedMerge():
            outputs = aligned.outputs(graph, joiner, sides, strategy)
        case Merge():
            outputs = merge.outputs(graph, joiner, sides, strategy)
    lineage = Lineage(_output_layouts(spec, strategy, keys[LEFT]), plan)
    result = new_bag(graph, f"{plan.strategy}-join", outputs, sides, lineage, joiner.tag)
    if spec.npartitions not in (None, result.npartitions):
        return with_lineage(result.repartition(npartitions=spec.npartitions), Lineage(plan=plan))
    return result


def _keyed(data: Any, key: KeyOf, owner: str) -> KeyedBag:
    if isinstance(data, TableRecords):
        return data.keyed(key, owner)
    return KeyedBag(as_bag(data, owner), key)


def _keys(on: Any, side_keys: Sequence[Any], spec: JoinSpec) -> list[KeyOf]:
    """Return each side's key. A cross join gives every record the same one."""
    if spec.how == "cross":
        return [KeyOf(_constant_key)] * 2
    if all(key is None for key in side_keys):
        return [KeyOf.parse(on, "on")] * 2
    if on is not None:
        raise InputError("Pass on=, or left_on= and right_on=, but not both.")
    left, right = (KeyOf.parse(side_keys[side], f"{side}_on") for side in SIDES)
    if left.items and right.items and len(left.items) != len(right.items):
        raise InputError(
            f"The left key has {len(left.items)} item(s), but the right has {len(right.items)}."
        )
    return [left, right]


def _constant_key(record: Any) -> int:
    return 0


def _output_layouts(spec: JoinSpec, strategy: JoinStrategy, left_key: KeyOf) -> list[Layout]:
    """Return the result's layouts.

    Only a semi or anti join can have one. The others give pairs, to which the key doesn't apply.
    """
    if not spec.is_semi_or_anti or isinstance(strategy, Broadcast | Merge):
        return []
    if isinstance(strategy, Shuffle) and strategy.spreads:
        return []
    return [Layout((left_key,), strategy.partitioner, isinstance(strategy, AlignedMerge))]


def _measure_key_ranges(keyed: KeyedBag, side: Side) -> list[KeyRange]:
    """Compute one pass over the keys, to find each partition's key range and check its order."""
    require_blocking_allowed()
    streams = fused_streams([keyed], [(0, i) for i in range(len(keyed))])
    outputs = [Task(None, _key_range, side, i, stream) for (_, i), stream in streams.items()]
    key_ranges: list[KeyRange] = new_bag(
        Graph(uuid.uuid4().hex), "keys", outputs, [keyed], Lineage()
    ).compute()
    return key_ranges


def _key_range(side: Side, index: int, chunks: Iterable[Chunk]) -> list[KeyRange]:
    """Return a list of the partition's key range, which is empty if the partition is."""
    label, nbytes = f"partition {index}", 0
    first_and_last: list[Any] = []
    for keys, records in merge.in_order(side, [(label, chunks)]):
        first_and_last = [first_and_last[0] if first_and_last else keys[0], keys[-1]]
        nbytes += estimate_bytes([records]) or 0
    if not first_and_last:
        return []
    low, high = map(as_key, first_and_last)
    return [KeyRange(low, high, index, label, nbytes)]
