"""The sort-merge join of bags, for inputs that are already sorted.

It needs both sides sorted by the key, which it checks as they stream. The planner cuts the keys
into ranges, one for each *merge partition* of the result. An input partition that overlaps several
of them is sliced into shards, which spill if they are large. Nothing else moves. A task walks both
sides with a cursor each. It holds a chunk of each side, and the right side's records of the current
key. The output is in key order.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise
from operator import eq, itemgetter, lt, or_
from typing import Any

from djoin.bag.exec.joiner import PAIR_BYTES, BagJoiner
from djoin.bag.exec.keys import CHUNK_RECORDS, Chunk, null_flags, unorderable
from djoin.bag.exec.partitioning import shard_limit
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.bag.inputs import KeyedBag, in_stage
from djoin.bag.streaming import fused_streams
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LayoutError
from djoin.graph import Graph
from djoin.kernels.columns.values import Key, as_key, format_key, holds_null
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side, by_side
from djoin.plan.statistics import KeyRange
from djoin.plan.strategies import Merge
from djoin.runtime.limits import explodes
from djoin.runtime.validation import out_of_order, require_no_repeats
from djoin.shuffle.exchange import sparse
from djoin.shuffle.exchange.shards import ReceivedShards

# Streams of chunks, each with the words by which an error names the partition it came from.
_LabelledStreams = Sequence[tuple[str, Iterable[Chunk]]]
_END: Any = object()  # The key of a cursor that has no more records.


def outputs(
    graph: Graph, joiner: BagJoiner, sides: Sequence[KeyedBag], strategy: Merge
) -> list[GraphNode]:
    """Return a nested task for each merge partition."""
    partitions = strategy.partitions
    key_ranges = [
        (side, key_range, partitions.overlapping(key_range))
        for side in SIDES
        for key_range in partitions.key_ranges[side]
    ]
    # An input partition that is too large to hold is made inside its join task, so that it streams.
    # The others stay tasks of their own, which Dask can share with other consumers.
    limit = shard_limit(joiner.resources)
    fused = fused_streams(
        sides,
        [
            (s, x.number)
            for s, x, overlapping in key_ranges
            if len(overlapping) == 1 and (x.nbytes or 0) > limit
        ],
    )
    sources = []
    for side, key_range, overlapping in key_ranges:
        boundaries = partitions.boundaries_within(overlapping)
        slicer = _RecordSlicer(side, key_range, overlapping, boundaries, limit)
        subgraph, keyed, i = graph.within(str(side)), sides[side], key_range.number
        stream = (
            keyed.chunks(i)
            if len(overlapping) > 1
            else fused.get((side, i)) or keyed.materialized(subgraph, joiner.tag, side, i)
        )
        cut = in_stage(joiner.tag, f"cut-{side}", i, slicer.shards)
        sources.append(
            subgraph.task("cut", i, cut if len(overlapping) > 1 else slicer.shards, stream)
        )
    received = sparse.exchange(
        graph, sources, [overlapping for _, _, overlapping in key_ranges], len(partitions)
    )
    edges = pairwise([None, *partitions.boundaries, None])
    return [
        Task(None, _join, joiner, i, _Bounds(*bounds), shards)
        for i, (bounds, shards) in enumerate(zip(edges, received, strict=True))
    ]


@dataclass(frozen=True)
class _RecordSlicer:
    """Slices one sorted input partition into a shard for each merge partition that it overlaps."""

    side: Side
    key_range: KeyRange
    overlapping: range  # The ids of those merge partitions.
    boundaries: Sequence[Key]  # The keys that divide them.
    limit: int  # A shard of more bytes than this spills.

    def shards(self, chunks: Iterable[Chunk]) -> dict[int, tuple[int, str, Iterable[Chunk]]]:
        """Return each shard's side, label and chunks, by the id of its merge partition."""
        if len(self.overlapping) == 1:  # This runs inside the join's task, and so can stay lazy.
            return {self.overlapping[0]: (self.side, self.key_range.label, chunks)}
        buffers = [SpillBuffer(self.limit) for _ in self.overlapping]
        for keys, records in in_order(self.side, [(self.key_range.label, chunks)]):
            edges = [0, *(bisect_left(keys, cut, key=as_key) for cut in self.boundaries), len(keys)]
            for buffer, (start, stop) in zip(buffers, pairwise(edges), strict=True):
                if start < stop:
                    buffer.add((keys[start:stop], records[start:stop]))
        return {
            partition_id: (self.side, self.key_range.label, buffer)
            for partition_id, buffer in zip(self.overlapping, buffers, strict=True)
        }


@dataclass(frozen=True)
class _Bounds:
    """A merge partition's keys: from ``low`` up to but not including ``high``. None is no limit."""

    low: Key | None = None
    high: Key | None = None

    def contain(self, key: Any) -> bool:
        return (self.low is None or not as_key(key) < self.low) and (
            self.high is None or as_key(key) < self.high
        )


def in_order(
    side: Side, streams: _LabelledStreams, bounds: _Bounds | None = None
) -> Iterator[Chunk]:
    """Yield the streams' chunks in turn, and raise if a key is out of order or out of bounds."""
    last: list[Any] = []
    for label, chunks in streams:
        for chunk in chunks:
            keys = last + chunk[0]
            try:
                ascends = list(map(or_, map(lt, keys, keys[1:]), map(eq, keys, keys[1:])))
                strays = [k for k in (keys[0], keys[-1]) if bounds and not bounds.contain(k)]
            except TypeError as error:
                raise unorderable(error) from error
            if not all(ascends):
                row = ascends.index(False)
                raise out_of_order(side, label, as_key(keys[row]), as_key(keys[row + 1]))
            if strays:
                raise LayoutError(
                    f"The key {format_key(as_key(strays[0]))} lies outside the bounds that "
                    f"{label} of the {side} side had when the join was planned. Join it again."
                )
            last = keys[-1:]
            yield chunk


def _join(joiner: BagJoiner, index: int, bounds: _Bounds, shards: ReceivedShards) -> Iterator[Any]:
    """Join the shards of one merge partition."""
    streams = [[(label, chunks) for _, (s, label, chunks) in shards if s == side] for side in SIDES]
    return _merge(joiner, index, [in_order(side, streams[side], bounds) for side in SIDES])


def merge_partitions(joiner: BagJoiner, index: int, *sides: Iterable[Chunk]) -> Iterator[Any]:
    """Join a sorted partition of each side, for an aligned join."""
    return _merge(joiner, index, [in_order(s, [(f"partition {index}", sides[s])]) for s in SIDES])


def _cursor(
    joiner: BagJoiner, side: Side, chunks: Iterable[Chunk], metrics: StageMetrics
) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Return a cursor, which gives each distinct key with its run of ``(key, record)`` pairs.

    It counts the rows, and validates that the keys are unique if the join asks for that.
    """

    def rows() -> Iterator[Iterable[tuple[Any, Any]]]:
        last: list[Any] = []
        metrics.count_rows(side, 0, 0)
        for keys, records in chunks:
            metrics.count_rows(side, len(keys), sum(null_flags(keys) or ()))
            if joiner.spec.unique[side]:
                for before, key in pairwise(last + keys):
                    if before == key and (joiner.spec.nulls_equal or not holds_null(key)):
                        require_no_repeats(side, [as_key(key)])
                last = keys[-1:]
            yield zip(keys, records, strict=True)

    return groupby(chain.from_iterable(rows()), itemgetter(0))


def _merge(joiner: BagJoiner, index: int, sides: Sequence[Iterable[Chunk]]) -> Iterator[Any]:
    """Yield the join of two sorted streams, by advancing the cursor that has the lower key."""
    spec, matched, output_rows = joiner.spec, [0, 0], 0
    with stage(joiner.tag, "join", index) as metrics:
        cursors = [_cursor(joiner, side, sides[side], metrics) for side in SIDES]
        heads = [next(cursor, (_END, iter(()))) for cursor in cursors]
        while heads[LEFT][0] is not _END or heads[RIGHT][0] is not _END:
            side = _behind(heads[LEFT][0], heads[RIGHT][0], spec.nulls_equal)
            if side is None:
                partners = [record for _, record in heads[RIGHT][1]]
                matched[RIGHT] += len(partners)
                run = heads[LEFT][1]
                if len(partners) > 2 and not spec.is_semi_or_anti:
                    run = _explosion_checked(joiner, run, len(partners), output_rows, metrics)
                for _, record in run:
                    matched[LEFT] += 1
                    if spec.how == "semi":
                        output_rows += 1
                        yield record
                    elif not spec.is_semi_or_anti:
                        output_rows += len(partners)
                        for partner in partners:
                            yield record, partner
            elif spec.preserves(side):
                for _, record in heads[side][1]:
                    output_rows += 1
                    yield record if spec.is_semi_or_anti else by_side(side, record, None)
            for moved in SIDES if side is None else (side,):
                heads[moved] = next(cursors[moved], (_END, iter(())))
        for side in SIDES:
            metrics.count_matched(side, metrics.counters[f"{side}_rows"], matched[side])
        metrics.count_output(output_rows)


def _explosion_checked(
    joiner: BagJoiner,
    run: Iterator[tuple[Any, Any]],
    right_rows: int,
    output_rows: int,
    metrics: StageMetrics,
) -> Iterator[tuple[Any, Any]]:
    """Yield the left side's run of one key, but raise before its pairs make the output explode.

    It counts the pairs a chunk ahead of those that it yields.
    """
    seen = 0
    while ahead := list(islice(run, CHUNK_RECORDS)):
        seen += len(ahead)
        if explodes(metrics.rows_in, output_rows + seen * right_rows, PAIR_BYTES, joiner.resources):
            seen += sum(1 for _ in run)
            raise joiner.explosion(output_rows + seen * right_rows, ahead[0][0], (seen, right_rows))
        yield from ahead


def _behind(left: Any, right: Any, nulls_equal: bool) -> Side | None:
    """Return the side whose key comes first and so has no match, or None if the keys match."""
    if left is _END or right is _END:
        return RIGHT if left is _END else LEFT
    if left == right:
        return None if nulls_equal or not holds_null(left) else LEFT
    try:
        if left < right:
            return LEFT
        if right < left:
            return RIGHT
    except TypeError as error:
        raise unorderable(error) from error
    raise unorderable(f"neither of {left!r} and {right!r} is less than the other")
