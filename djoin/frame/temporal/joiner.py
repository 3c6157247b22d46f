"""The joiner of the joins by time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from djoin.errors import ValidationError
from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.joiner import FrameJoiner
from djoin.frame.temporal.between import IntervalMatcher
from djoin.frame.temporal.candidates import CandidatePairs
from djoin.frame.temporal.copies import ENDS_LATER, STARTS_EARLIER, without_marks
from djoin.frame.temporal.matcher import Matcher
from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import Array
from djoin.kernels.keys.encoding import count_null_keys
from djoin.kernels.matches import Matches
from djoin.kernels.temporal.times import need_ranks
from djoin.messages import Message, Option, Phrase
from djoin.observe.metrics import StageMetrics
from djoin.plan.spec import LEFT, RIGHT, SIDES, Overlap, Side
from djoin.plan.statistics import build_side_bytes
from djoin.runtime.build_side import BuildSide
from djoin.runtime.validation import shown_keys

_BLOCK_PAIRS = 2**18


@dataclass(frozen=True)
class TemporalJoiner(FrameJoiner):
    """A ``FrameJoiner`` that matches by a ``Matcher``, in place of a hash table."""

    matcher: Matcher

    def shown_keys(self, left: Batch) -> Batch:
        return self.matcher.shown_keys(left)

    def build(self, side: Side, parts: Sequence[Batch]) -> BuildSide[Batch]:
        batch = self.schemas[side].concat(parts).contiguous()
        return BuildSide(batch, build_side_bytes(self.spec.match, batch.nbytes, len(batch)))

    def count_rows(self, side: Side, batch: Batch, metrics: StageMetrics) -> None:
        if metrics.tracked:
            keys = (
                self.matcher.right_keys(batch) if side == RIGHT else self.matcher.left_keys(batch)
            )
            metrics.count_rows(side, len(batch), count_null_keys(keys))

    def join(self, batches: Sequence[Batch], metrics: StageMetrics) -> Batch:
        """Join left rows, in their order, to right rows among which are all that they need.

        The right rows aren't counted, since other tasks may have copies of them.
        """
        if isinstance(self.spec.match, Overlap):
            return self._join_copies(batches, metrics)
        build = self.build(RIGHT, [batches[RIGHT]])
        matches = self.probe(LEFT, batches[LEFT], build, metrics)
        return self.probed_rows((batches[LEFT], build.rows), RIGHT, matches)

    def probe(
        self,
        side: Side,
        batch: Batch,
        build: BuildSide[Batch],
        metrics: StageMetrics,
        pairs: bool = True,
    ) -> Matches:
        metrics.start_on(len(batch))
        matches = self._find(batch, build, pairs)
        if any(self.spec.unique):
            self._validate((batch, build.rows), matches, metrics)
        self._count(batch, matches, metrics)
        return matches

    def _count(self, left: Batch, matches: Matches, metrics: StageMetrics) -> None:
        if self.counts(metrics):
            self.count_rows(LEFT, left, metrics)
            self.count_matched(LEFT, left, matches.probe_matched(), metrics)

    def _find(self, left: Batch, build: BuildSide[Batch], pairs: bool = True) -> Matches:
        matcher, batches = self.matcher, (left, build.rows)
        with matcher.comparing():
            times = matcher.left_times(left)
            by_rank = need_ranks(*times)
            index = build.index(lambda right: matcher.index(right, by_rank), variant=by_rank)
            found: Matches | CandidatePairs = matcher.match(index, batches, times)
        if isinstance(found, Matches):
            return found
        pairs = any(self.spec.unique) or (pairs and not self.spec.is_semi_or_anti)
        if self.spec.has_condition:
            tester = self.tester(batches, RIGHT)
            return self.listed(
                batches, RIGHT, tester.passing(found.blocks(tester.block_size)), pairs
            )
        if found.may_repeat:
            return self.listed(batches, RIGHT, found.blocks(_BLOCK_PAIRS), pairs)
        if pairs:
            assert isinstance(matcher, IntervalMatcher)
            matcher.guard(batches, found.by_row(found.counts))
        return found.listed(pairs)

    def _join_copies(self, batches: Sequence[Batch], metrics: StageMetrics) -> Batch:
        """Join one partition of an overlap join's shuffle, in which both sides have copies.

        A left row is counted where it starts. If it has no match there but goes on, it is deferred,
        and each of its copies that finds a match leaves a witness.
        """
        (left, marks), (right, theirs) = (without_marks(batches[s], self.schemas[s]) for s in SIDES)
        is_copy = marks & STARTS_EARLIER > 0
        own, copies = _where(left, ~is_copy), _where(left, is_copy)
        build = self.build(RIGHT, [right])
        matches = self._find(own, build)
        is_open = (marks[~is_copy] & ENDS_LATER > 0) & ~matches.probe_matched()
        if is_open.any():
            metrics.deferred.append(Deferred(rows=[(LEFT, _where(own, is_open))]))
            own, matches = _where(own, ~is_open), matches.take(np.flatnonzero(~is_open))
        self._count(own, matches, metrics)
        made = [self.probed_rows((own, build.rows), RIGHT, matches)]
        if len(copies):
            build = self.build(RIGHT, [_where(right, theirs & STARTS_EARLIER == 0)])
            matches = self._find(copies, build)
            witnesses = build.rows.take(matches.build_witnesses())
            metrics.deferred.append(Deferred(witnesses=[(RIGHT, witnesses)]))
            if not self.spec.is_semi_or_anti:
                probes, partners = matches.pairs(keep_unmatched=False)
                made.append(self.output.rows((copies, build.rows), (probes, partners)))
        return Batch.concat(made)

    def settle(self, deferred: Deferred, metrics: StageMetrics) -> Iterator[Batch]:
        if not self.spec.unique[LEFT]:
            return super().settle(deferred, metrics)
        # These are the intervals that several tasks have, and the left rows that they hold.
        left, right = self.concat_sides([*deferred.witnesses, *deferred.rows])
        matches = self._find(left, self.build(RIGHT, [right]))
        self._require_one_each((left, right), matches, [LEFT])
        return iter(())

    def _validate(self, batches: Sequence[Batch], matches: Matches, metrics: StageMetrics) -> None:
        """Raise if a row has more partners than ``validate`` allows, or defer the rest of that."""
        left_rows, right_rows = self._require_one_each(batches, matches, SIDES)
        if self.spec.unique[LEFT]:
            right, marks = without_marks(batches[RIGHT], self.schemas[RIGHT])
            is_shared = marks[right_rows] > 0
            witnesses = batches[LEFT].take(np.unique(left_rows[is_shared]))
            shared = right.take(right_rows[is_shared])
            metrics.deferred.append(Deferred([(RIGHT, shared)], [(LEFT, witnesses)]))

    def _require_one_each(
        self, batches: Sequence[Batch], matches: Matches, sides: Sequence[Side]
    ) -> Sequence[Array]:
        """Return the left and right rows of the pairs. Raise if a side that is unique repeats."""
        probes, partners = matches.pairs(keep_unmatched=False)
        rows = np.arange(len(partners)) if probes is None else probes.numbers, partners.numbers
        for side in (side for side in sides if self.spec.unique[side]):
            keys = self.keys_of(batches[RIGHT]) if side == LEFT else self.shown_keys(batches[LEFT])
            repeated = np.flatnonzero(np.bincount(rows[side.other]) > 1)
            if shown := shown_keys(keys.key(row, len(keys.columns)) for row in repeated.tolist()):
                claim = "no interval holds two left rows", "no left row lies in two intervals"
                validate = Option("validate")
                cause = Phrase("{} says that {}, but these do: {}.", validate, claim[side], shown)
                raise ValidationError(Message(cause, "mend them", Phrase("relax {}", validate)))
        return rows


def _where(batch: Batch, mask: Array) -> Batch:
    return batch if mask.all() else batch.take(np.flatnonzero(mask))
