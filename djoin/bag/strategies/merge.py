"""The sorted merge join.

Needs both sides sorted by the key, which is checked as they stream. The key line is cut into
windows; a partition that overlaps several is sliced, and nothing else moves. Two cursors walk
a window, holding only the right side's records of the current key. The output is in key order.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise
from operator import eq, itemgetter, lt, or_
from typing import Any

from djoin.bag.exec.joiner import PAIR_BYTES, Joiner
from djoin.bag.exec.keys import CHUNK_RECORDS, Chunk, null_flags, unorderable
from djoin.bag.exec.partitioning import shard_limit
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.bag.inputs import KeyedBag
from djoin.bag.streaming import fused_streams
from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LayoutError
from djoin.graph import Graph
from djoin.kernels.columns.values import Key, as_key, holds_null, show
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side, by_side
from djoin.plan.statistics import KeyRange
from djoin.plan.strategies import Merge
from djoin.runtime.limits import explodes
from djoin.runtime.validation import out_of_order, repeated
from djoin.shuffle.exchange import sparse
from djoin.shuffle.exchange.shards import ReceivedShards

_Pieces = Sequence[tuple[str, Iterable[Chunk]]]  # Where records came from, and their chunks
_END: Any = object()


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[KeyedBag], choice: Merge
) -> list[GraphNode]:
    windows = choice.windows
    key_ranges = [
        (side, key_range, windows.reach(key_range))
        for side in SIDES
        for key_range in windows.key_ranges[side]
    ]
    # Those too large to hold are made inside their join task. Others stay Dask's to share.
    limit = shard_limit(joiner.resources)
    nested = fused_streams(
        feeds,
        [
            (s, x.number)
            for s, x, reach in key_ranges
            if len(reach) == 1 and (x.nbytes or 0) > limit
        ],
    )
    sources = []
    for side, key_range, reach in key_ranges:
        cutter = _Cutter(side, key_range, reach, windows.cuts[reach.start : reach.stop - 1], limit)
        own, feed, i = graph.within(str(side)), feeds[side], key_range.number
        stream = feed.chunks(i) if len(reach) > 1 else nested.get((side, i)) or feed.kept(own, i)
        sources.append(own.task("cut", i, cutter.cut, stream))
    deliveries = sparse.exchange(
        graph, sources, [reach for _, _, reach in key_ranges], len(windows)
    )
    edges = pairwise([None, *windows.cuts, None])
    return [
        Task(None, _join, joiner, i, _Bounds(*bounds), delivery)
        for i, (bounds, delivery) in enumerate(zip(edges, deliveries, strict=True))
    ]


@dataclass(frozen=True)
class _Cutter:
    side: Side
    key_range: KeyRange
    reach: range
    cuts: Sequence[Key]
    limit: int

    def cut(self, chunks: Iterable[Chunk]) -> dict[int, tuple[int, str, Iterable[Chunk]]]:
        if len(self.reach) == 1:  # This runs inside the join's task, and so can stay lazy.
            return {self.reach[0]: (self.side, self.key_range.label, chunks)}
        spools = [SpillBuffer(self.limit) for _ in self.reach]
        for keys, records in in_order(self.side, [(self.key_range.label, chunks)]):
            edges = [0, *(bisect_left(keys, cut, key=as_key) for cut in self.cuts), len(keys)]
            for spool, (start, stop) in zip(spools, pairwise(edges), strict=True):
                if start < stop:
                    spool.add((keys[start:stop], records[start:stop]))
        return {
            w: (self.side, self.key_range.label, s) for w, s in zip(self.reach, spools, strict=True)
        }


@dataclass(frozen=True)
class _Bounds:
    low: Key | None = None
    high: Key | None = None

    def hold(self, key: Any) -> bool:
        return (self.low is None or not as_key(key) < self.low) and (
            self.high is None or as_key(key) < self.high
        )


def in_order(side: Side, pieces: _Pieces, bounds: _Bounds | None = None) -> Iterator[Chunk]:
    last: list[Any] = []
    for label, chunks in pieces:
        for chunk in chunks:
            keys = last + chunk[0]
            try:
                ascends = list(map(or_, map(lt, keys, keys[1:]), map(eq, keys, keys[1:])))
                stray = [k for k in (keys[0], keys[-1]) if bounds and not bounds.hold(k)]
            except TypeError as error:
                raise unorderable(error) from error
            if not all(ascends):
                at = ascends.index(False)
                raise out_of_order(side, label, as_key(keys[at]), as_key(keys[at + 1]))
            if stray:
                raise LayoutError(
                    f"The key {show(as_key(stray[0]))} lies outside the bounds that {label} of the "
                    f"{side} side had when the join was planned. Join it again."
                )
            last = keys[-1:]
            yield chunk


def _join(joiner: Joiner, index: int, bounds: _Bounds, delivery: ReceivedShards) -> Iterator[Any]:
    pieces = [
        [(label, chunks) for _, (s, label, chunks) in delivery if s == side] for side in SIDES
    ]
    return _merge(joiner, index, [in_order(side, pieces[side], bounds) for side in SIDES])


def merge_partitions(joiner: Joiner, index: int, *sides: Iterable[Chunk]) -> Iterator[Any]:
    return _merge(joiner, index, [in_order(s, [(f"partition {index}", sides[s])]) for s in SIDES])


def _groups(
    joiner: Joiner, side: Side, chunks: Iterable[Chunk], metrics: StageMetrics
) -> Iterator[tuple[Any, Iterator[Any]]]:
    """Each run of equal keys, as the key and its (key, record) pairs."""

    def rows() -> Iterator[Iterable[tuple[Any, Any]]]:
        last: list[Any] = []
        metrics.count_rows(side, 0, 0)
        for keys, records in chunks:
            metrics.count_rows(side, len(keys), sum(null_flags(keys) or ()))
            if joiner.spec.unique[side]:
                for before, key in pairwise(last + keys):
                    if before == key and (joiner.spec.nulls_equal or not holds_null(key)):
                        raise repeated(side, [as_key(key)])
                last = keys[-1:]
            yield zip(keys, records, strict=True)

    return groupby(chain.from_iterable(rows()), itemgetter(0))


def _merge(joiner: Joiner, index: int, sides: Sequence[Iterable[Chunk]]) -> Iterator[Any]:
    spec, matched, made = joiner.spec, [0, 0], 0
    with stage(joiner.tag, "join", index) as metrics:
        cursors = [_groups(joiner, side, sides[side], metrics) for side in SIDES]
        at = [next(cursor, (_END, iter(()))) for cursor in cursors]
        while at[LEFT][0] is not _END or at[RIGHT][0] is not _END:
            side = _behind(at[LEFT][0], at[RIGHT][0], spec.nulls_equal)
            if side is None:
                partners = [record for _, record in at[RIGHT][1]]
                matched[RIGHT] += len(partners)
                run = at[LEFT][1]
                if len(partners) > 2 and not spec.is_semi_or_anti:
                    run = _guarded(joiner, run, len(partners), made, metrics)
                for _, record in run:
                    matched[LEFT] += 1
                    if spec.how == "semi":
                        made += 1
                        yield record
                    elif not spec.is_semi_or_anti:
                        made += len(partners)
                        for partner in partners:
                            yield record, partner
            elif spec.preserves(side):
                for _, record in at[side][1]:
                    made += 1
                    yield record if spec.is_semi_or_anti else by_side(side, record, None)
            for moved in SIDES if side is None else (side,):
                at[moved] = next(cursors[moved], (_END, iter(())))
        for side in SIDES:
            metrics.count_matched(side, metrics.counters[f"{side}_rows"], matched[side])
        metrics.count_output(made)


def _guarded(
    joiner: Joiner, run: Iterator[tuple[Any, Any]], partners: int, made: int, metrics: StageMetrics
) -> Iterator[tuple[Any, Any]]:
    """The left side's run of one key, whose pairs are counted a chunk ahead."""
    seen = 0
    while ahead := list(islice(run, CHUNK_RECORDS)):
        seen += len(ahead)
        if explodes(metrics.rows_in, made + seen * partners, PAIR_BYTES, joiner.resources):
            seen += sum(1 for _ in run)
            raise joiner.explosion(made + seen * partners, ahead[0][0], (seen, partners))
        yield from ahead


def _behind(left: Any, right: Any, nulls_equal: bool) -> Side | None:
    """The side whose key comes first and so has no partner, or None if the keys match."""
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
