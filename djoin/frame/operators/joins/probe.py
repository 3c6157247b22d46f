"""The step that probes a broadcast join's build side, inside the tasks of its probe side."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.exec.matched import MatchedBitmap
from djoin.frame.exec.program import Context, FusedStep
from djoin.frame.exec.rows import Origin, Rows
from djoin.frame.operators.joins.base import JoinedRows
from djoin.frame.operators.joins.build import Built
from djoin.frame.operators.joins.spilled import SpilledRows, reduced
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection, gather_numbers
from djoin.kernels.compiled import Array
from djoin.kernels.matches import Matches
from djoin.observe.marks import Marks
from djoin.observe.metrics import StageMetrics, add_marks, stage
from djoin.plan.spec import Side, by_side
from djoin.runtime.build_side import BuildSide
from djoin.runtime.memory import budget

# The most pairs that a probe which works in blocks makes at a time.
_BLOCK_PAIRS = 2**21


@dataclass(frozen=True)
class ProbeStep(FusedStep):
    """A probe by the rows of ``side``. Its one input is the build side.

    It passes on row numbers, which is late materialisation, unless it ``gathers`` the result's
    columns at once. If it multiplies rows, it gives them in blocks, unless the task collects them
    all anyway. A join that the planner has ``moved`` may multiply rows that the written order would
    have dropped first. So it always works in blocks, and never fails for its size.

    With ``marks`` it defers a bitmap of the build rows that it matched. Given the number of
    ``recording_tasks``, it notes that in the task's record instead, which serves only the counters.
    """

    joiner: FrameJoiner
    side: Side
    gathers: JoinedRows | None
    moved: bool
    is_repeatable: bool  # A rerun is sure to give the build side's rows in the same order.
    marks: bool
    recording_tasks: int

    def step_names(self) -> Iterable[str]:
        return [self.joiner.tag.id]

    def checksum(self, build: Built) -> int:
        if self.is_repeatable:
            return 0
        if isinstance(build, SpilledRows):
            return build.checksum()
        return self.joiner.checksum(build, self.side.other)

    def apply(self, rows: Rows, inputs: Sequence[Any], context: Context) -> Iterable[Rows]:
        (build,) = inputs
        if isinstance(build, SpilledRows):
            return self._probe_spilled(rows, build, context)
        return self._probe(rows, build, context, partial(self._mark, build, context))

    def _probe_spilled(self, rows: Rows, spilled: SpilledRows, context: Context) -> Iterator[Rows]:
        needed = self.joiner.spec.needs_matches_of(self.side.other)
        matched = np.zeros(len(spilled) if needed else 0, bool)

        def mark(numbers: Array, matches: Matches) -> None:
            if needed:
                matched[numbers[matches.build_matched()]] = True

        for part in reduced(self.joiner, self.side, rows, spilled):
            yield from self._probe(part.rows, part.build, context, partial(mark, part.numbers))
            del part
        if self.marks:  # With no checksum, the side's matched rows aren't counted.
            checksum = self.checksum(spilled) if needed else None
            bitmap = MatchedBitmap(np.packbits(matched), len(matched), checksum)
            context.metrics.deferred.append(Deferred(matched={self.joiner.tag.id: bitmap}))

    def _probe(
        self, rows: Rows, build: BuildSide[Batch], context: Context, mark: Callable[[Matches], None]
    ) -> Iterable[Rows]:
        joiner = self.joiner
        is_last = context.last_join is not None and joiner.tag.id == context.last_join.id
        timed = (
            nullcontext(context.metrics) if is_last else stage(joiner.tag, "join", context.index)
        )
        with timed as metrics:
            matches = self._matches(rows, build, metrics)
            if self.marks or self.recording_tasks:
                mark(matches)
            if self.gathers:
                batches = by_side(self.side, rows.batch(self._matched_by()), build.rows)
                made = joiner.probed_rows(batches, self.side.other, matches)
                return [self.gathers.of(joiner.output.partition([made], metrics))]
            self._count_output(matches, metrics)
        if joiner.spec.is_semi_or_anti:
            kept = matches.probe_matched() == (joiner.spec.how == "semi")
            return [rows.take(RowSelection(np.flatnonzero(kept)))]
        if matches.count is None:
            return [self._paired(rows, build, matches)]
        keys, row_bytes = rows.batch(self._matched_by()), rows.row_bytes()
        batches = by_side(self.side, keys, build.rows)
        if context.collects and not self.moved:
            unread = max(0, row_bytes - keys.nbytes / max(1, len(keys)))
            joiner.guard(batches, self.side.other, matches, unread_bytes=unread)
            return [self._paired(rows, build, matches)]
        if not self.moved:  # It never holds all pairs' values, but so many suggest a wrong key.
            joiner.require_few_pairs(list(map(joiner.keys_of, batches)), self.side.other, matches)
        row_bytes += build.rows.nbytes / max(1, len(build.rows))
        size = budget(joiner.resources).target_bytes // max(1, round(row_bytes))
        return self._in_blocks(rows, build, matches, min(_BLOCK_PAIRS, max(1, size)))

    def _matches(self, rows: Rows, build: BuildSide[Batch], metrics: StageMetrics) -> Matches:
        """Probe with each row, or once with each entry if the key is dictionary-coded."""
        joiner, columns = self.joiner, self._matched_by()
        by_entry = len(columns) == 1 and not (self.gathers or joiner.test or joiner.spec.is_gated)
        if not (by_entry and (coded := rows.dictionary(columns[0]))):
            return joiner.probe(self.side, rows.batch(columns), build, metrics)
        entries, codes = coded
        found = joiner.probe(self.side, Batch([entries], len(entries)), build, StageMetrics(False))
        count = None if found.count is None else gather_numbers(found.count, codes)
        matches = replace(found, start=gather_numbers(found.start, codes), count=count)
        if metrics.tracked:
            metrics.count_rows(self.side, len(rows), 0)
            metrics.count_matched(self.side, len(rows), matches.matched_count)
        return matches

    def _mark(self, build: BuildSide[Batch], context: Context, matches: Matches) -> None:
        tag, side, checksum = self.joiner.tag, str(self.side.other), self.checksum(build)
        bitmap = MatchedBitmap.of(matches, checksum)
        if self.marks:
            context.metrics.deferred.append(Deferred(matched={tag.id: bitmap}))
        else:
            tasks, bits = self.recording_tasks, bitmap.bits.tobytes()
            add_marks(tag, Marks(side, bitmap.length, checksum, tasks, context.index, bits))

    def _matched_by(self) -> Any:
        """Return the keys, and after them the columns that a condition reads or that it gathers."""
        schema, test = self.joiner.schemas[self.side], self.joiner.test
        if self.gathers:
            return schema.fields
        tested = {field for side, field in test.columns if side == self.side} if test else ()
        return [x for i, x in enumerate(schema.fields) if i < schema.width or x in tested]

    def _count_output(self, matches: Matches, metrics: StageMetrics) -> None:
        if not metrics.tracked:
            return
        spec, matched = self.joiner.spec, matches.matched_count
        pairs = matched if matches.count is None or spec.how == "semi" else int(matches.count.sum())
        alone = len(matches.start) - matched if spec.preserves(self.side) else 0
        metrics.count_output(
            alone if spec.is_semi_or_anti and spec.how != "semi" else pairs + alone
        )

    def _paired(self, rows: Rows, build: BuildSide[Batch], matches: Matches) -> Rows:
        probes, partners = matches.pairs(self.joiner.spec.preserves(self.side))
        fields: Any = self.joiner.schemas[self.side.other].fields
        columns = dict(zip(fields, build.rows.columns, strict=True))
        return rows.take(probes).beside(Origin(columns, len(build.rows), [partners], build))

    def _in_blocks(
        self, rows: Rows, build: BuildSide[Batch], matches: Matches, size: int
    ) -> Iterator[Rows]:
        assert matches.count is not None
        ends = np.cumsum(matches.count)
        cuts = np.searchsorted(ends, np.arange(size, matches.count.sum(), size))
        for start, stop in pairwise([0, *np.unique(cuts).tolist(), len(rows)]):
            part = replace(
                matches, start=matches.start[start:stop], count=matches.count[start:stop]
            )
            block = (
                rows
                if stop - start == len(rows)
                else rows.take(RowSelection(np.arange(start, stop)))
            )
            yield self._paired(block, build, part)
