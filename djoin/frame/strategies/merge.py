"""The sort-merge join of frames, for inputs that are already sorted.

It needs both sides sorted by the key, which each task checks. The planner has cut the keys into
output partitions. An input partition or row group that overlaps several is sliced, and nothing
else moves. A task holds both sides' slices for one output partition, and walks them with two
cursors. Nothing spills. The output is in key order. A forced merge gives a hot key partitions of
its own, which ``plan.merge_partitions`` describes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LayoutError
from djoin.frame.exec.input import BatchInput
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.validation import require_sorted
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.printed import printed_key
from djoin.kernels.columns.values import NULL, Key, format_key
from djoin.kernels.keys.encoding import KeyEncoder
from djoin.kernels.sort.order import first_unsorted_row, merge, sort_order
from djoin.messages import Message, Option, Phrase, Python
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.merge_partitions import HotPartition
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side, by_side
from djoin.plan.statistics import TINY_BYTES, KeyRange
from djoin.plan.strategies import Merge
from djoin.shuffle.exchange import sparse
from djoin.shuffle.exchange.shards import ReceivedShards


class Slice(NamedTuple):
    """Some sorted rows of one side. ``label`` tells an error where they came from."""

    side: Side
    label: str
    batch: Batch


def exchange(
    graph: Graph, joiner: FrameJoiner, inputs: Mapping[Side, BatchInput], strategy: Merge
) -> list[GraphNode]:
    """Add the tasks that slice some sides' key ranges, and return each partition's slices."""
    partitions, last = strategy.partitions, len(strategy.partitions) - 1
    tasks, destinations = [], []
    for side, rows in inputs.items():
        for key_range in partitions.key_ranges[side]:
            overlapping = partitions.overlapping(key_range)
            boundaries = partitions.boundaries_within(overlapping)
            hot = {i: x for i, x in enumerate(partitions.hot, last + 1) if x.needs(side, key_range)}
            slicer = _Slicer(
                joiner, strategy.strict, side, key_range, overlapping, boundaries, last, hot
            )
            number = key_range.number
            tasks.append(graph.task(f"cut-{side}", number, slicer.slices, rows.batch(number)))
            destinations.append(slicer.destinations)
    own = graph if len(inputs) == len(SIDES) else graph.within(str(*inputs))
    sizes = [x.nbytes for side in inputs for x in partitions.key_ranges[side]]
    are_tiny = None not in sizes and sum(filter(None, sizes)) <= TINY_BYTES
    count = len(partitions) + len(partitions.hot)
    return sparse.exchange(own, tasks, destinations, count, are_tiny)


def join_tasks(joiner: FrameJoiner, strategy: Merge, received: list[GraphNode]) -> list[GraphNode]:
    """Return a node for each partition of the result, in key order."""
    partitions, nodes = strategy.partitions, []
    for i, number in enumerate(partitions.in_key_order()):
        if number < len(partitions):
            skipped = 0 if number else partitions.skipped_files
            nodes.append(Task(None, _join, joiner, strategy.strict, i, skipped, received[number]))
        else:
            side = partitions.hot[number - len(partitions)].side
            nodes.append(Task(None, _join_hot, joiner, side, i, received[number]))
    return nodes


def in_order(
    encoder: KeyEncoder, side: Side, label: str, batch: Batch, width: int, strict: bool
) -> Batch:
    """Return the batch in key order. If it isn't, sort it, or if ``strict`` raise."""
    (keys,) = encoder.learn(batch, ordered=True)
    if strict:
        require_sorted(side, batch.first_columns(width), keys, lambda _: label)
    elif first_unsorted_row(keys) is not None:
        return batch.take(sort_order(keys))
    return batch


@dataclass(frozen=True)
class _Slicer:
    """The task that slices the rows of one key range. Null keys go to partition ``last``."""

    joiner: FrameJoiner
    strict: bool
    side: Side
    key_range: KeyRange
    overlapping: range
    boundaries: Sequence[Key]
    last: int
    hot: Mapping[int, HotPartition]  # Those that need some of the rows, by their numbers.

    @property
    def destinations(self) -> list[int]:
        stray = [self.last] if self.key_range.stray_nulls else []
        return sorted({*self.overlapping, *stray, *self.hot})

    def slices(self, batch: Batch) -> dict[int, Slice]:
        side, key_range, width = self.side, self.key_range, len(self.joiner.domains)
        batch = in_order(self.joiner.encoder(), side, key_range.label, batch, width, self.strict)
        rows, low, high = range(len(batch)), *map(printed_key, (key_range.low, key_range.high))

        def key_at(row: int) -> Key:  # The bounds may be floats where the keys are decimals.
            return printed_key(batch.key(row, width))

        valued = bisect_left(rows, (NULL,), key=key_at) if key_range.stray_nulls else len(batch)
        for row in {0, valued - 1} if valued else ():
            if not low <= key_at(row) <= high:
                raise self._false_bounds(batch.key(row, width))
        cuts = map(printed_key, self.boundaries)
        edges = [0, *(bisect_left(rows, key, key=key_at) for key in cuts), valued]
        bounds = dict(zip(self.overlapping, pairwise(edges), strict=True))
        bounds[self.last] = bounds.get(self.last, (valued,))[0], len(batch)
        parts = {partition: batch.slice(*edges) for partition, edges in bounds.items()}
        for number, hot in self.hot.items():
            key = printed_key(hot.key)
            start, stop = (find(rows, key, key=key_at) for find in (bisect_left, bisect_right))
            if hot.side == side and start < stop:
                stop, own = stop - 1, self.overlapping.start
                # A copy, since a slice would keep all of the rows in memory.
                parts[own] = batch.take(np.arange(stop, bounds[own][1]))
            parts[number] = batch.slice(start, stop)
        if len(self.destinations) > 1:  # Otherwise this is nested in the join task.
            with stage(self.joiner.tag, f"cut-{side}", key_range.number) as metrics:
                metrics.count_passed(len(batch), batch.nbytes)
        return {i: Slice(side, key_range.label, part) for i, part in parts.items() if len(part)}

    def _false_bounds(self, key: Key) -> LayoutError:
        return LayoutError(
            Message(
                f"The key {format_key(key)} lies outside the bounds recorded for "
                f"{self.key_range.label} of the {self.side} side. Its divisions or statistics are "
                "false.",
                Phrase("use {}", Option("strategy", "shuffle")),
                Phrase("sort it with {}", Python("djoin.sort")),
            )
        )


def _join(
    joiner: FrameJoiner, strict: bool, index: int, skipped_files: int, received: ReceivedShards
) -> Any:
    with stage(joiner.tag, "join", index) as metrics:
        metrics.counters["skipped_files"] = skipped_files
        return merge_join(joiner, [shard for _, shard in received], metrics, strict)


def _join_hot(joiner: FrameJoiner, side: Side, index: int, received: ReceivedShards) -> Any:
    """Join some of a side's rows of one key to copies of the other side's."""
    with stage(joiner.tag, "join", index) as metrics:
        batches = joiner.concat_sides((part.side, part.batch) for _, part in received)
        build = joiner.build(side.other, [batches[side.other]])
        matches = joiner.probe(side, batches[side], build, metrics)
        made = joiner.probed_rows(by_side(side, batches[side], build.rows), side.other, matches)
        return joiner.output.partition([made], metrics)


def merge_join(
    joiner: FrameJoiner, slices: Sequence[Slice], metrics: StageMetrics, strict: bool
) -> Any:
    """Merge slices that hold every row of their keys. ``strict`` is as in ``in_order``."""
    batches = joiner.concat_sides((part.side, part.batch) for part in slices)
    encoder = joiner.encoder()
    keys = encoder.learn(*batches, ordered=True)
    for side in SIDES:
        if strict:
            label = partial(_label_of, [part for part in slices if part.side == side])
            require_sorted(side, joiner.keys_of(batches[side]), keys[side], label)
        elif first_unsorted_row(keys[side]) is not None:
            batches[side] = batches[side].take(sort_order(keys[side]))
            keys[side] = encoder.encode(batches[side])
        joiner.check_unique(side, [batches[side]])
    build = LEFT if joiner.spec.how == "right" else RIGHT
    matches, before = merge(keys[build.other], keys[build])
    made = joiner.all_rows(batches, keys, build, matches, metrics, before)
    return joiner.output.partition([made], metrics)


def _label_of(slices: Sequence[Slice], row: int) -> str:
    return slices[bisect_right(list(accumulate(len(part.batch) for part in slices)), row)].label
