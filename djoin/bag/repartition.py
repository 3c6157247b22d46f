"""Lay bags out by key: ``partition``, ``sort``, ``group`` and ``cogroup``."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

from djoin.bag.exec.group import Grouping, with_one_null
from djoin.bag.exec.keys import Chunk, KeyOf
from djoin.bag.exec.partitioning import (
    BufferedChunks,
    Place,
    exchange,
    run_bytes,
    shard_limit,
    split,
)
from djoin.bag.exec.sort import Order, quantile_keys, sample_keys, sorted_rows, ties
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.bag.inputs import KeyedBag, as_bag, new_bag
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import InputError
from djoin.graph import Graph
from djoin.kernels.columns.values import as_key
from djoin.plan.layout import Layout, Lineage
from djoin.plan.partitioners import HashPartitioner, Partitioner, RangePartitioner
from djoin.plan.spec import directions
from djoin.plan.statistics import Resources
from djoin.runtime.resources import current_resources

Compare = Callable[[Any, Any], int] | None


def partition(bag: Any, on: Any, partitioner: Partitioner, sort: bool) -> Any:
    feed = KeyedBag(bag, KeyOf.parse(on, "on"))
    facts = feed.stats()
    if facts.partitioner == partitioner and (facts.sorted_within or not sort):
        return bag
    known = Lineage([Layout((feed.key,), partitioner, sort)])
    return _arranged(
        feed, partitioner._partition_ids_of_values, partitioner.n, Order() if sort else None, known
    )


def sort(bag: Any, by: Any, ascending: Any, compare: Compare, npartitions: int | None) -> Any:
    feed = KeyedBag(bag, KeyOf.parse(by, "by"))
    per_item = isinstance(ascending, list | tuple) and compare is None
    order = _order(directions(ascending, max(1, len(feed.key.items)) if per_item else 1), compare)
    count = npartitions or len(feed)
    sample = bag.map_partitions(partial(sample_keys, key=feed.key)).compute() if count > 1 else []
    cuts = quantile_keys(sample, order, count)
    layouts = (
        [Layout((feed.key,), RangePartitioner(map(as_key, cuts)), True)] if order.is_natural else []
    )
    place = (
        layouts[0].partitioner._partition_ids_of_values if layouts else partial(order.place, cuts)
    )
    return _arranged(feed, place, len(cuts) + 1, order, Lineage(layouts))


def group(
    inputs: Sequence[Any],
    keys: Sequence[Any],
    sort_by: Any,
    compare: Compare,
    partitioner: Partitioner | None,
    single: bool,
) -> Any:
    feeds = [
        KeyedBag(as_bag(data, f"Input {i}"), KeyOf.parse(keys[i], "on"))
        for i, data in enumerate(inputs)
    ]
    second = None if sort_by is None else KeyOf.parse(sort_by, "sort_by")
    grouping = Grouping(_order([False], compare), second, single)
    placed = [feed.stats().partitioner for feed in feeds]
    partitioner = partitioner or next(filter(None, placed), HashPartitioner(max(map(len, feeds))))
    graph, resources = Graph(uuid.uuid4().hex), current_resources()
    sides = []
    for number, feed in enumerate(feeds):
        streams = [Task(None, with_one_null, stream) for stream in feed.streams()]
        # Ranges part composite null keys, which must meet.
        if placed[number] == partitioner and not isinstance(partitioner, RangePartitioner):
            sides.append([Task(None, _kept, stream, shard_limit(resources)) for stream in streams])
        else:
            own = graph.within(f"bag{number + 1}")
            sides.append(
                _moved(own, streams, partitioner._partition_ids_of_values, partitioner.n, resources)
            )
    outputs = [
        Task(None, _groups, grouping, run_bytes(resources), *parts)
        for parts in zip(*sides, strict=True)
    ]
    known = Lineage([Layout((KeyOf(None, (0,)),), partitioner, compare is None)])
    return new_bag(graph, "group", outputs, feeds, known)


def _order(descending: Sequence[bool], compare: Compare) -> Order:
    if not (compare is None or callable(compare)):
        raise InputError(f"compare must be a function of two keys, not {compare!r}.")
    return Order(descending, compare)


def _moved(
    graph: Graph, streams: Sequence[Task], place: Place, count: int, resources: Resources
) -> list[GraphNode]:
    limit = shard_limit(resources)
    sources = [graph.task("split", i, split, s, place, count, limit) for i, s in enumerate(streams)]
    return exchange(graph, sources, count, resources)


def _arranged(feed: KeyedBag, place: Place, count: int, order: Order | None, known: Lineage) -> Any:
    graph, resources = Graph(uuid.uuid4().hex), current_resources()
    parts = _moved(graph, feed.streams(), place, count, resources)
    outputs = [Task(None, _records, order, run_bytes(resources), part) for part in parts]
    return new_bag(graph, "sort" if order else "partition", outputs, [feed], known)


def _kept(chunks: Iterable[Chunk], limit: int) -> BufferedChunks:
    return BufferedChunks([SpillBuffer.of(chunks, limit)])


def _run_length(budget: int, parts: Sequence[BufferedChunks]) -> int:
    """How many of these records make one run."""
    return max(2, budget * sum(p.records for p in parts) // max(1, sum(p.nbytes for p in parts)))


def _records(order: Order | None, budget: int, part: BufferedChunks) -> Iterator[Any]:
    if order is None:
        return chain.from_iterable(records for _, records in part)
    rank = order.row_rank()
    runs = ties(sorted_rows(part, rank, _run_length(budget, [part])), rank)
    return map(itemgetter(1), chain.from_iterable(runs))


def _groups(grouping: Grouping, budget: int, *parts: BufferedChunks) -> Iterator[Any]:
    return grouping.groups(_run_length(budget, parts), *parts)
