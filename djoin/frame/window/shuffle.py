"""The shuffle of a window join, in which a long window copies no more rows than a short one.

The left rows are cut into ranges of group and time, as for any join by time. A right row goes only
to the partitions in which one of the windows' edges passes over it. In those between, it lies in
the same windows for every left row, so they get a summary of it and its like instead.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from djoin.frame.strategies.shuffle import PlainRows
from djoin.frame.temporal.boundaries import Boundaries
from djoin.frame.temporal.routing import TemporalRouter
from djoin.frame.window.joiner import WindowJoiner
from djoin.frame.window.matcher import WindowMatcher
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.temporal.times import need_ranks
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import LEFT, RIGHT
from djoin.runtime.limits import require_subpartition_fits
from djoin.runtime.memory import budget
from djoin.runtime.resplit import part_count
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.hot_keys import Routed
from djoin.shuffle.routing import Role


@dataclass(frozen=True)
class WindowRouter(TemporalRouter):
    """The router of a window join. Summaries travel in the role of copies."""

    joiner: WindowJoiner

    def route_right(self, source: int, plan: Boundaries, batch: Batch) -> Routed[Batch]:
        matcher = self.joiner.matcher
        with matcher.comparing():
            passing = matcher.passing(batch, plan)
            is_whole = len(passing.rows) == len(batch)
            yield batch if is_whole else batch.take(passing.rows), passing.firsts
            copies, places = passing.copies()
            if len(copies):
                yield batch.take(copies), places.astype(np.int64)
            if (is_far := np.ptp(passing.ids, axis=0) > 1).any():
                far = batch.take(passing.spread[is_far])
                summary, places = _summary_between(matcher, far, passing.ids[:, is_far])
                yield summary, Role.COPY * plan.count + places


def _summary_between(matcher: WindowMatcher, right: Batch, ids: Array) -> tuple[Batch, Array]:
    """Return summaries for the partitions between those that get the rows, and their partitions."""
    index = matcher.index(right, by_rank=False)
    ids = ids[:, index.rows]
    changes = 1 + np.flatnonzero((ids[:, 1:] != ids[:, :-1]).any(axis=0))
    cuts = np.union1d(index.timeline.edges, changes)
    summary, ranges = matcher.summary(right, index, (cuts[:-1], cuts[1:]))
    ids = ids[:, cuts[ranges]]
    firsts, sizes = ids.min(axis=0), np.ptp(ids, axis=0)
    rows = np.repeat(np.arange(len(summary)), sizes)
    places = np.arange(len(rows)) + np.repeat(firsts - np.cumsum(sizes) + sizes, sizes)
    is_between = (ids[:, rows] != places).all(axis=0)
    return summary.take(rows[is_between]), places[is_between]


def join(router: WindowRouter, index: int, received: ReceivedShards, *in_place: Any) -> Any:
    """Join one partition. ``in_place`` has the left rows, unless they came as shards."""
    joiner, matcher = router.joiner, router.joiner.matcher
    with stage(joiner.tag, "join", index) as metrics:
        rows = PlainRows([] if in_place[LEFT] is None else [(LEFT, in_place[LEFT])], received)
        if part_count(rows.nbytes, joiner.resources) is None:
            left, right = joiner.concat_sides(rows)
            if not (summaries := rows.other_roles[RIGHT, Role.COPY]):
                return joiner.output.partition([joiner.join((left, right), metrics)], metrics)
            summaries = [matcher.as_summary(right), *summaries]
            del right
        else:
            left = joiner.schemas[LEFT].concat([batch for side, batch in rows if side == LEFT])
            require_subpartition_fits(joiner.spec, router.strategy, left.nbytes, joiner.resources)
            summaries = [_summarised(joiner, left, rows, metrics)]
            summaries += rows.other_roles[RIGHT, Role.COPY]
        joiner, whole = replace(joiner, matcher=matcher.of_summaries), Batch.concat(summaries)
        del summaries
        return joiner.output.partition([joiner.join((left, whole), metrics)], metrics)


def _summarised(joiner: WindowJoiner, left: Batch, rows: PlainRows, metrics: StageMetrics) -> Batch:
    """Return a summary of right rows that are too many to hold, for just these left rows."""
    raw, matcher = joiner.matcher, joiner.matcher.of_summaries
    summary = raw.as_summary(joiner.schemas[RIGHT].empty())
    batches = (batch for side, batch in rows if side == RIGHT)
    metrics.start_on(len(left))
    with matcher.comparing():
        times = matcher.left_times(left)
        for part in _in_parts(batches, budget(joiner.resources).target_bytes // 2):
            summary = Batch.concat([summary, raw.as_summary(part)])
            index = matcher.index(summary, need_ranks(*times))
            windows = matcher.match(index, (left, summary), times).windows
            starts, stops = (np.sort(np.concatenate(x)) for x in zip(*windows, strict=True))
            cuts = np.union1d(starts, stops)
            firsts = cuts[:-1]
            is_used = starts.searchsorted(firsts, "right") > stops.searchsorted(firsts, "right")
            summary, _ = matcher.summary(summary, index, (firsts[is_used], cuts[1:][is_used]))
            del index
    return summary


def _in_parts(batches: Iterable[Batch], nbytes: int) -> Iterator[Batch]:
    """Give the rows in their order, in batches of about this size."""
    held: list[Batch] = []
    size = 0
    for batch in batches:
        step = max(1, len(batch) * nbytes // max(1, batch.nbytes))
        for start in range(0, len(batch), step):
            held.append(batch.slice(start, min(len(batch), start + step)))
            if (size := size + held[-1].nbytes) >= nbytes:
                yield Batch.concat(held)
                held, size = [], 0
    if held:
        yield Batch.concat(held)
