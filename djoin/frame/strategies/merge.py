"""The sorted merge join.

Needs both sides sorted by the key, which each task checks. The key line is cut into windows;
a partition or row group that overlaps several is sliced, and nothing else moves. A task holds
one window of each side and walks them with two cursors. The output is in key order.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import pandas as pd

from djoin.compat.tasks import GraphNode, Task
from djoin.errors import LayoutError
from djoin.frame.exec.input import JoinInput
from djoin.frame.exec.joiner import Joiner
from djoin.frame.exec.validation import require_sorted
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import NULL, Key, show
from djoin.kernels.keys.encoding import Encoder
from djoin.kernels.sort.order import first_disorder, merge, sort_order
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side
from djoin.plan.statistics import KeyRange
from djoin.plan.strategies import Merge
from djoin.shuffle.exchange import sparse
from djoin.shuffle.exchange.shards import ReceivedShards

_Piece = tuple[str, Batch]  # Where the rows came from, and the rows


def build(
    graph: Graph, joiner: Joiner, feeds: Sequence[JoinInput], choice: Merge
) -> list[GraphNode]:
    windows = choice.windows
    left, right = (cut_sources(graph, joiner, feeds[side], side, choice) for side in SIDES)
    deliveries = sparse.exchange(graph, left[0] + right[0], left[1] + right[1], len(windows))
    return [
        Task(None, _join, joiner, choice.strict, i, 0 if i else windows.skipped_files, delivery)
        for i, delivery in enumerate(deliveries)
    ]


def cut_sources(
    graph: Graph, joiner: Joiner, feed: JoinInput, side: Side, choice: Merge
) -> tuple[list[Task], list[list[int]]]:
    """For each span of a side: the task that slices it, and the windows that it reaches."""
    windows, last = choice.windows, len(choice.windows) - 1
    sources, reaches = [], []
    for key_range in windows.key_ranges[side]:
        reach = windows.reach(key_range)
        cuts = windows.cuts[reach.start : reach.stop - 1]
        args = (
            joiner,
            choice.strict,
            side,
            key_range,
            reach,
            cuts,
            last,
            feed.batch(key_range.number),
        )
        sources.append(graph.task(f"cut-{side}", key_range.number, _cut, *args))
        reaches.append(sorted({*reach, last}) if key_range.stray_nulls else list(reach))
    return sources, reaches


def in_order(
    encoder: Encoder, side: Side, label: str, batch: Batch, width: int, strict: bool
) -> Batch:
    (keys,) = encoder.learn(batch, ordered=True)
    if strict:
        require_sorted(side, batch.leading(width), keys, lambda _: label)
    elif first_disorder(keys) is not None:
        return batch.take(sort_order(keys))
    return batch


def _cut(
    joiner: Joiner,
    strict: bool,
    side: Side,
    key_range: KeyRange,
    reach: range,
    cuts: Sequence[Key],
    last: int,
    batch: Batch,
) -> dict[int, tuple[int, _Piece]]:
    """Slice one span's rows by window. Null keys belong to the last."""
    width = len(joiner.domains)
    batch = in_order(joiner.encoder(), side, key_range.label, batch, width, strict)
    rows, key_at = range(len(batch)), partial(batch.key, width=width)
    valued = bisect_left(rows, (NULL,), key=key_at) if key_range.stray_nulls else len(batch)
    for key in map(key_at, {0, valued - 1} if valued else ()):
        if not key_range.low <= key <= key_range.high:
            raise LayoutError(
                f"The key {show(key)} lies outside the bounds recorded for {key_range.label} of the "
                f"{side} side. Its divisions or statistics are false. "
                "Use strategy='shuffle', or sort it with djoin.sort."
            )
    edges = [0, *(bisect_left(rows, cut, key=key_at) for cut in cuts), valued]
    bounds = dict(zip(reach, pairwise(edges), strict=True))
    bounds[last] = bounds.get(last, (valued,))[0], len(batch)
    if (
        len(bounds.keys() if key_range.stray_nulls else reach) > 1
    ):  # Else this runs in the join's task.
        with stage(joiner.tag, f"cut-{side}", key_range.number) as metrics:
            metrics.count_passed(len(batch), batch.nbytes)
    return {
        w: (side, (key_range.label, batch.slice(a, b))) for w, (a, b) in bounds.items() if a < b
    }


def _join(
    joiner: Joiner, strict: bool, index: int, skipped: int, delivery: ReceivedShards
) -> pd.DataFrame:
    with stage(joiner.tag, "join", index) as metrics:
        metrics.counters["skipped_files"] = skipped
        pieces = [[piece for _, (s, piece) in delivery if s == side] for side in SIDES]
        return merge_join(joiner, pieces, strict, metrics)


def merge_join(
    joiner: Joiner, pieces: Sequence[Sequence[_Piece]], strict: bool, metrics: StageMetrics
) -> pd.DataFrame:
    """Join each side's pieces, which hold every row of their keys."""
    batches = [joiner.input_schemas[side].concat([b for _, b in pieces[side]]) for side in SIDES]
    encoder = joiner.encoder()
    keys = encoder.learn(*batches, ordered=True)
    for side in SIDES:
        if strict:
            leading = joiner.keys_of(batches[side])
            require_sorted(side, leading, keys[side], partial(_label_of, pieces[side]))
        elif first_disorder(keys[side]) is not None:
            batches[side] = batches[side].take(sort_order(keys[side]))
            keys[side] = encoder.encode(batches[side])
        joiner.check_unique(side, batches[side])
    held = LEFT if joiner.spec.how == "right" else RIGHT
    matches, before = merge(keys[held.other], keys[held])
    return joiner.output.frame(
        [joiner.finish(batches, keys, held, matches, metrics, before)], metrics
    )


def _label_of(pieces: Sequence[_Piece], row: int) -> str:
    return pieces[bisect_right(list(accumulate(len(batch) for _, batch in pieces)), row)][0]
