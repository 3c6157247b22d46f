"""A time join of two large sides in any order.

A sample inside the graph cuts the rows into equal ranges of group and time. A left row goes to
its range, and a right row to each range that may need it. The output is in no order.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from djoin.compat.tasks import GraphNode, Task
from djoin.frame.exec.input import JoinInput
from djoin.frame.temporal.boundaries import Cuts, Points
from djoin.frame.temporal.matcher import Matcher, Right
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.hash.buckets import key_hashes
from djoin.observe.metrics import stage
from djoin.plan.spec import LEFT, RIGHT, SIDE_NAMES, SIDES, Side
from djoin.plan.strategies import Transport
from djoin.shuffle.exchange import all_to_all
from djoin.shuffle.exchange.shards import ReceivedShards

_POINTS_PER_RANGE = 50


def build(
    graph: Graph, matcher: Matcher, feeds: Sequence[JoinInput], count: int, transport: Transport
) -> list[GraphNode]:
    samples = []
    for name, feed in zip(SIDE_NAMES, feeds, strict=True):
        # Each partition may hold a stretch of time of its own, so none is skipped.
        sample = partial(_sample, matcher, name, max(20, _POINTS_PER_RANGE * count // len(feed)))
        batches = map(feed.keys_only().batch, range(len(feed)))
        samples += [graph.task(f"sample-{name}", i, sample, i, b) for i, b in enumerate(batches)]
    points = graph.fold("digest", Points.concat, list(map(graph.add, samples)))
    cuts = graph.add(graph.task("route", 0, _cuts, matcher, count, points))
    split = partial(_split, matcher, transport)
    sources = [
        graph.task(f"split-{s}", i, split, s, i, cuts, feeds[s].batch(i))
        for s in SIDES
        for i in range(len(feeds[s]))
    ]
    deliveries = all_to_all(graph, sources, count, transport)
    return [Task(None, _join, matcher, i, delivery) for i, delivery in enumerate(deliveries)]


def _sample(matcher: Matcher, name: str, size: int, index: int, keys: Batch) -> Points:
    """Rows are chosen by their hash, so that a rerun in another order gives the same cuts."""
    with stage(matcher.joiner.tag, f"sample-{name}", index) as metrics, matcher.comparing():
        metrics.rows_in, (hashes, nulls) = len(keys), key_hashes(keys.columns)
        if nulls is not None:  # An open interval still has its group.
            hashes = key_hashes([keys.columns[0], *matcher.groups(keys).columns])[0]
        chosen = np.flatnonzero(hashes > 0)
        if len(chosen) > size:
            chosen = chosen[hashes[chosen] <= np.partition(hashes[chosen], size)[size]]
        sample = keys.take(chosen)
        times = matcher.scale.times(sample.columns[0])
        weights = np.full(len(times.values), np.count_nonzero(hashes) / max(1, len(chosen)))
        points = Points(matcher.group_hashes(sample, times.rows)[0], times.values, weights)
        return points.quantiles(size)


def _cuts(matcher: Matcher, count: int, points: Points) -> Cuts:
    with matcher.comparing():
        firsts = points.quantiles(count)
    return Cuts(count, firsts.hashes[1:], firsts.times[1:])


def _split(
    matcher: Matcher, transport: Transport, side: Side, index: int, cuts: Cuts, batch: Batch
) -> dict[int, tuple[int, Batch]]:
    with stage(matcher.joiner.tag, f"split-{side}", index) as metrics, matcher.comparing():
        if side == RIGHT:
            matcher.count_right(batch, metrics)
            rows, places = matcher.reach(batch, cuts)
            batch = batch.take(rows)
        else:
            times = matcher.scale.times(batch.columns[0])
            hashes, nulls = matcher.group_hashes(batch, times.rows)
            places = cuts.place(hashes, times.values)
            if nulls is not None:
                places[nulls] = index % cuts.count
            places = times.spread(places, index % cuts.count)
        if metrics.tracked:
            metrics.count_shuffled(len(batch), batch.nbytes)
            metrics.counters["spilled_bytes"] = batch.nbytes if transport.on_disk else 0
        return {i: (side, piece) for i, piece in batch.split(places, cuts.count).items()}


def _join(matcher: Matcher, index: int, delivery: ReceivedShards) -> pd.DataFrame:
    with stage(matcher.joiner.tag, "join", index) as metrics:
        batches = matcher.joiner.by_side([piece for _, piece in delivery])
        return matcher.join(batches[LEFT], Right(batches[RIGHT]), metrics)
