"""The joiner of the joins by time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.temporal.matcher import Matcher
from djoin.kernels.columns.batch import Batch
from djoin.kernels.keys.encoding import count_null_keys
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.times import need_ranks
from djoin.observe.metrics import StageMetrics
from djoin.plan.spec import LEFT, RIGHT, Side
from djoin.runtime.build_side import BuildSide


@dataclass(frozen=True)
class TemporalJoiner(FrameJoiner):
    """A ``FrameJoiner`` that matches by a ``Matcher``, in place of a hash table."""

    matcher: Matcher

    def count_rows(self, side: Side, batch: Batch, metrics: StageMetrics) -> None:
        if metrics.tracked:
            keys = self.matcher.right_keys(batch) if side == RIGHT else self.keys_of(batch)
            metrics.count_rows(side, len(batch), count_null_keys(keys))

    def join(self, batches: Sequence[Batch], metrics: StageMetrics) -> Batch:
        """Join left rows, in their order, to right rows among which are all that they need.

        The right rows aren't counted, since other tasks may have copies of them.
        """
        build = self.build(RIGHT, [batches[RIGHT]])
        matches = self.probe(LEFT, batches[LEFT], build, metrics)
        return self.probed_rows((batches[LEFT], build.rows), RIGHT, matches)

    def probe(
        self, side: Side, batch: Batch, build: BuildSide[Batch], metrics: StageMetrics
    ) -> Matches:
        matcher = self.matcher
        with matcher.comparing():
            times = matcher.scale.times(batch.columns[0])
            by_rank = need_ranks(times)
            index = build.index(lambda right: matcher.index(right, by_rank), variant=by_rank)
            matches = matcher.match(index, (batch, build.rows), times)
        if metrics.tracked:
            self.count_rows(side, batch, metrics)
            metrics.count_matched(side, len(batch), np.count_nonzero(matches.probe_matched()))
        return matches
