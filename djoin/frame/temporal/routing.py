"""The router of a shuffle by time.

A sample cuts the rows into equal ranges of group and time. A left row goes to the partition of its
range, and a right row to every partition that may need it. Each pair is then made exactly once.
``overlap`` says how that is kept where the left rows are intervals too.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from djoin.compat.tasks import GraphNode, TaskRef
from djoin.frame.exec.input import BatchInput
from djoin.frame.strategies.shuffle import PlainRows
from djoin.frame.temporal.boundaries import Boundaries, TimeSample
from djoin.frame.temporal.copies import marked_copies
from djoin.frame.temporal.joiner import TemporalJoiner
from djoin.frame.temporal.overlap import OverlapMatcher
from djoin.graph import Graph
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.hash.buckets import key_hashes
from djoin.observe.metrics import StageMetrics, stage
from djoin.plan.spec import RIGHT, Side
from djoin.plan.strategies import Shuffle
from djoin.shuffle.hot_keys import Routed
from djoin.shuffle.rerun_check import require_same_keys
from djoin.shuffle.routing import Role

_SAMPLED_PER_PARTITION = 50


@dataclass(frozen=True)
class TemporalRouter:
    """The router of batches by their group and time. All rows have the plain role.

    If it ``shares_hot_times``, the left rows of one time also go between equal boundaries.
    """

    joiner: TemporalJoiner
    strategy: Shuffle
    shares_hot_times: bool

    def samples(self, graph: Graph, side: Side, rows: BatchInput) -> list[TaskRef]:
        """Add a task to sample each partition, since each may hold a stretch of time of its own."""
        size = _sample_size(self.strategy.partitioner.n, len(rows))
        return [
            graph.add(graph.task(f"sample-{side}", i, self._sample_task, side, i, size, keys))
            for i, keys in enumerate(rows.keys_only().batches())
        ]

    def plan(self, graph: Graph, samples: Sequence[TaskRef]) -> GraphNode:
        """Add the tasks that pick the boundaries, and return the node of those."""
        count, sample = (
            self.strategy.partitioner.n,
            graph.fold("sketch", TimeSample.concat, samples),
        )
        return graph.add(graph.task("route", 0, self._boundaries, count, sample))

    def broadcasts(self, plan: Boundaries) -> bool:
        return False

    def route(
        self,
        side: Side,
        source: int,
        plan: Boundaries,
        partition: Iterable[Batch],
        by_position: bool,
        metrics: StageMetrics,
    ) -> Routed[Batch]:
        for batch in partition:
            require_same_keys(self.joiner.keys_of(batch).columns)
            if side == RIGHT:
                self.joiner.count_rows(side, batch, metrics)  # Here, before they are copied.
                yield from self.route_right(source, plan, batch)
            else:
                yield self._placed(side, source, plan, batch, by_position)

    def route_right(self, source: int, plan: Boundaries, batch: Batch) -> Routed[Batch]:
        yield self._placed(RIGHT, source, plan, batch, by_position=False)

    def split_again(self, rows: PlainRows, count: int) -> Iterator[tuple[Side, int, Batch]]:
        size = _sample_size(count, rows.shard_count)
        samples = [self._sample(size, self.joiner.keys_of(batch)) for _, batch in rows]
        boundaries = self._boundaries(count, TimeSample.concat(samples))
        for source, (side, batch) in enumerate(rows):
            placed, ids = self._placed(side, source, boundaries, batch, True)
            yield from ((side, *part) for part in placed.split(ids, boundaries.count).items())

    def join_by_role(
        self, received: Mapping[tuple[Side, Role], Sequence[Batch]], metrics: StageMetrics
    ) -> Iterator[Batch]:
        return iter(())

    def _sample_task(self, side: Side, index: int, size: int, keys: Batch) -> TimeSample:
        with stage(self.joiner.tag, f"sample-{side}", index) as metrics:
            metrics.rows_in = len(keys)
            return self._sample(size, keys)

    def _sample(self, size: int, keys: Batch) -> TimeSample:
        """Sample rows by their hash, so that a rerun in another order gives the same boundaries."""
        matcher = self.joiner.matcher
        with matcher.comparing():
            hashes, nulls = key_hashes(keys.columns)
            if nulls is not None:  # An interval with an open end still has a start and a group.
                hashes = key_hashes([keys.columns[0], *matcher.groups(keys).columns])[0]
            chosen, weights = _chosen_by_hash(hashes, size)
            rows = keys.take(chosen)
            times = matcher.scale.times(rows.columns[0])
            weights = weights if times.rows is None else weights[times.rows]
            sample = TimeSample(matcher.group_hashes(rows, times.rows)[0], times.values, weights)
            return sample.quantiles(size)

    def _boundaries(self, count: int, sample: TimeSample) -> Boundaries:
        with self.joiner.matcher.comparing():
            firsts = sample.quantiles(count)
        return Boundaries(count, firsts.hashes[1:], firsts.times[1:])

    def _placed(
        self, side: Side, source: int, boundaries: Boundaries, batch: Batch, by_position: bool
    ) -> tuple[Batch, Array]:
        """Return the rows, with any copies that they need, and each one's partition id."""
        matcher = self.joiner.matcher
        with matcher.comparing():
            if side == RIGHT or isinstance(matcher, OverlapMatcher):
                rows, ids = matcher.destinations(batch, boundaries, side)
                if matcher.marks_copies:
                    batch = marked_copies(batch, self.joiner.schemas[side], rows)
                else:
                    batch = batch.take(rows)
                return batch, ids
            times = matcher.scale.times(batch.columns[0])
            hashes, nulls = matcher.group_hashes(batch, times.rows)
            turns = source + np.arange(len(hashes)) if by_position else np.full(len(hashes), source)
            ids = boundaries.partition_ids(
                hashes, times.values, turns if self.shares_hot_times else None
            )
        # Rows with a null time or group match nothing, so any partition will do.
        anywhere = source % boundaries.count
        if nulls is not None:
            ids[nulls] = anywhere
        return batch, times.spread(ids, anywhere)


def _chosen_by_hash(hashes: Array, size: int) -> tuple[Array, Array]:
    """Return about ``size`` rows that have a hash, and how many rows each of them stands for.

    All rows of one key are chosen or none. So a common key is chosen outright, and not by chance.
    """
    ordered = np.sort(hashes[hashes > 0])
    spaced = ordered[:: max(1, len(ordered) // size)]
    common = np.unique(spaced[1:][spaced[1:] == spaced[:-1]])
    is_common = np.isin(hashes, common)
    rare = ordered[~np.isin(ordered, common)]
    is_sampled = (hashes > 0) & (hashes <= rare[: size + 1].max(initial=0)) & ~is_common
    chosen = np.flatnonzero(is_common | is_sampled)
    return chosen, np.where(is_common[chosen], 1, len(rare) / max(1, int(is_sampled.sum())))


def _sample_size(count: int, sources: int) -> int:
    return max(20, _SAMPLED_PER_PARTITION * count // sources)
