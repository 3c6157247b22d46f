"""Shuffle bags by key, for ``partition``, ``sort``, ``group`` and ``cogroup``.

Each input partition is split into a shard for every output partition, and large shards spill.
Where an order is wanted, the output task sorts its shards in runs and holds one run at a time.
Records with equal keys keep the input's order, unless ``sort_by`` orders them.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

from djoin.bag.exec.group import GroupOrder, with_one_null
from djoin.bag.exec.keys import Chunk, KeyOf
from djoin.bag.exec.partitioning import (
    BufferedChunks,
    PartitionIdsOf,
    run_bytes,
    shard_limit,
    shuffled,
)
from djoin.bag.exec.sort import Order, quantile_keys, sample_keys, sorted_rows, ties
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.bag.inputs import KeyedBag, as_bag, new_bag
from djoin.compat.client import require_blocking_allowed
from djoin.compat.tasks import Task
from djoin.errors import InputError
from djoin.graph import Graph
from djoin.kernels.columns.values import as_key
from djoin.plan.layout import Layout, Lineage
from djoin.plan.partitioners import HashPartitioner, Partitioner, RangePartitioner
from djoin.plan.spec import descending_flags
from djoin.runtime.resources import current_resources

Compare = Callable[[Any, Any], int] | None


def partition(bag: Any, on: Any, partitioner: Partitioner, sort: bool) -> Any:
    """Return the bag laid out by the partitioner, which is the bag itself if it already is."""
    keyed = KeyedBag(bag, KeyOf.parse(on, "on"))
    stats = keyed.stats()
    if stats.partitioner == partitioner and (stats.sorted_within or not sort):
        return bag
    lineage = Lineage([Layout((keyed.key,), partitioner, sort)])
    ids_of = partitioner._partition_ids_of_values
    return _repartitioned(keyed, ids_of, partitioner.n, Order() if sort else None, lineage)


def sort(bag: Any, by: Any, ascending: Any, compare: Compare, npartitions: int | None) -> Any:
    """Return the bag in total order.

    Unless the result has one partition, the call computes a sample of the keys to choose the cuts.
    """
    keyed = KeyedBag(bag, KeyOf.parse(by, "by"))
    per_item = isinstance(ascending, list | tuple) and compare is None
    order = _order(
        descending_flags(ascending, max(1, len(keyed.key.items)) if per_item else 1), compare
    )
    count = npartitions or len(keyed)
    if count > 1:
        require_blocking_allowed()
    sample = bag.map_partitions(partial(sample_keys, key=keyed.key)).compute() if count > 1 else []
    cuts = quantile_keys(sample, order, count)
    # A RangePartitioner can describe only the ascending order of ``<``.
    layouts = (
        [Layout((keyed.key,), RangePartitioner(map(as_key, cuts)), sorted=True)]
        if order.is_natural
        else []
    )
    ids_of = (
        layouts[0].partitioner._partition_ids_of_values
        if layouts
        else partial(order.partition_ids, cuts)
    )
    return _repartitioned(keyed, ids_of, len(cuts) + 1, order, Lineage(layouts))


def group(
    inputs: Sequence[Any],
    keys: Sequence[Any],
    sort_by: Any,
    compare: Compare,
    partitioner: Partitioner | None,
    single: bool,
) -> Any:
    """Return a bag of ``(key, values)`` for a ``single`` input, or else ``(key, (values, ...))``.

    Without a ``partitioner`` it uses one that an input already has, to spare that input's shuffle.
    """
    keyed_bags = [
        KeyedBag(as_bag(data, f"Input {i}"), KeyOf.parse(keys[i], "on"))
        for i, data in enumerate(inputs)
    ]
    secondary_key = None if sort_by is None else KeyOf.parse(sort_by, "sort_by")
    grouping = GroupOrder(_order(descending=[False], compare=compare), secondary_key, single)
    existing = [keyed.stats().partitioner for keyed in keyed_bags]
    partitioner = partitioner or next(
        filter(None, existing), HashPartitioner(max(map(len, keyed_bags)))
    )
    graph, resources = Graph(uuid.uuid4().hex), current_resources()
    received = []
    for position, keyed in enumerate(keyed_bags):
        streams = [Task(None, with_one_null, stream) for stream in keyed.streams()]
        # A range partitioner separates composite keys that hold a null, but they are one group.
        if existing[position] == partitioner and not isinstance(partitioner, RangePartitioner):
            received.append(
                [Task(None, _buffered, stream, shard_limit(resources)) for stream in streams]
            )
        else:
            subgraph = graph.within(f"bag{position + 1}")
            ids_of = partitioner._partition_ids_of_values
            received.append(shuffled(subgraph, streams, ids_of, partitioner.n, resources))
    outputs = [
        Task(None, _groups, grouping, run_bytes(resources), *parts)
        for parts in zip(*received, strict=True)
    ]
    group_key = KeyOf(func=None, items=(0,))
    lineage = Lineage([Layout((group_key,), partitioner, sorted=compare is None)])
    return new_bag(graph, "group", outputs, keyed_bags, lineage)


def _order(descending: Sequence[bool], compare: Compare) -> Order:
    if not (compare is None or callable(compare)):
        raise InputError(f"compare must be a function of two keys, not {compare!r}.")
    return Order(descending, compare)


def _repartitioned(
    keyed: KeyedBag, ids_of: PartitionIdsOf, count: int, order: Order | None, lineage: Lineage
) -> Any:
    """Return the shuffled bag, with each partition sorted if there is an ``order``."""
    graph, resources = Graph(uuid.uuid4().hex), current_resources()
    parts = shuffled(graph, keyed.streams(), ids_of, count, resources)
    outputs = [Task(None, _records, order, run_bytes(resources), part) for part in parts]
    return new_bag(graph, "sort" if order else "partition", outputs, [keyed], lineage)


def _buffered(chunks: Iterable[Chunk], limit: int) -> BufferedChunks:
    return BufferedChunks([SpillBuffer.of(chunks, limit)])


def _run_length(budget: int, parts: Sequence[BufferedChunks]) -> int:
    """Return how many of these records make a sorted run of ``budget`` pickled bytes."""
    return max(2, budget * sum(p.records for p in parts) // max(1, sum(p.nbytes for p in parts)))


def _records(order: Order | None, budget: int, part: BufferedChunks) -> Iterator[Any]:
    """Return one output partition's records, sorted if there is an ``order``."""
    if order is None:
        return chain.from_iterable(records for _, records in part)
    rank = order.row_rank()
    tied = ties(sorted_rows(part, rank, _run_length(budget, [part])), rank)
    return map(itemgetter(1), chain.from_iterable(tied))


def _groups(grouping: GroupOrder, budget: int, *parts: BufferedChunks) -> Iterator[Any]:
    return grouping.groups(_run_length(budget, parts), *parts)
