"""What every strategy's join task does once its rows are at hand: match, guard and count.

The *build side* is the one that is indexed, and the *probe side* is looked up in that index. A
kernel gives ``Matches``, which are row numbers. They become the output in one gather per column.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from djoin.frame.exec.deferred import Deferred
from djoin.frame.exec.hash_index import HashIndex, checksum_of
from djoin.frame.exec.output import OutputBuilder, Picks
from djoin.frame.exec.pair_test import Blocks, PairTest, PairTester
from djoin.frame.exec.validation import require_unique
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection
from djoin.kernels.compiled import Array
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import KeyEncoder, NormalizedKeys, count_null_keys
from djoin.kernels.matches import ListedMatches, Matches
from djoin.observe.metrics import StageMetrics
from djoin.plan.resources import Resources
from djoin.plan.spec import LEFT, RIGHT, SIDES, Diff, Side, by_side
from djoin.plan.statistics import build_side_bytes, peak_build_bytes
from djoin.runtime.build_side import BuildSide
from djoin.runtime.joiner import Joiner
from djoin.runtime.limits import explodes, explosion, too_many_pairs
from djoin.runtime.memory import make_room

_ROW_NUMBER_BYTES = 16


@dataclass(frozen=True)
class FrameJoiner(Joiner[Batch]):
    """The joiner of batches on equal keys. ``domains`` say how each pair of key columns compares.

    ``test`` is the condition, or a diff's comparison. An argument called ``batches`` is a left and
    a right batch.
    """

    domains: Sequence[Domain]
    output: OutputBuilder
    test: PairTest | None

    @property
    def schemas(self) -> Sequence[BatchSchema]:
        return self.output.inputs

    def encoder(self) -> KeyEncoder:
        return KeyEncoder(self.domains, self.spec.nulls_equal)

    def keys_of(self, batch: Batch) -> Batch:
        return batch.first_columns(len(self.domains))

    def shown_keys(self, left: Batch) -> Batch:
        """Return the columns by which a message names a left row."""
        return self.keys_of(left)

    def concat_sides(self, parts: Iterable[tuple[Side, Batch]]) -> list[Batch]:
        """Return one batch for each side, from batches that each come after their side."""
        listed = list(parts)
        return [self.schemas[side].concat([b for s, b in listed if s == side]) for side in SIDES]

    def weight(self, part: Batch) -> int:
        return peak_build_bytes(self.spec.match, part.nbytes, len(part))

    def build(self, side: Side, parts: Sequence[Batch]) -> BuildSide[Batch]:
        batch = self.schemas[side].concat(parts).contiguous()
        build = BuildSide(batch, build_side_bytes(self.spec.match, batch.nbytes, len(batch)))
        if self.spec.unique[side]:
            require_unique(self.spec, side, self.keys_of(batch), self.index(build).table)
        return build

    def index(self, build: BuildSide[Batch]) -> HashIndex:
        return build.index(lambda batch: HashIndex(batch, self.encoder()))

    def checksum(self, build: BuildSide[Batch], side: Side) -> int:
        """Return a checksum of what decides each build row's matches, in row order."""
        if self.test is None or not self.spec.has_condition:
            return self.index(build).checksum
        tested = [self.schemas[s].fields.index(x) for s, x in self.test.columns if s == side]
        values = build.index(lambda rows: checksum_of(rows.select(tested)), variant="checksum")
        return self.index(build).checksum ^ values

    def check_unique(self, side: Side, parts: Sequence[Batch]) -> None:
        if self.spec.unique[side] and parts:
            keys = Batch.concat([self.keys_of(part) for part in parts])
            require_unique(self.spec, side, keys, HashIndex(keys, self.encoder()).table)

    def count_rows(self, side: Side, batch: Batch, metrics: StageMetrics) -> None:
        """Count a side's rows and null keys, where no probe does."""
        if metrics.tracked:
            metrics.count_rows(side, len(batch), count_null_keys(self.keys_of(batch)))

    def counts(self, metrics: StageMetrics) -> bool:
        """Return whether matched rows must be counted, for ``track`` or ``max_unmatched``."""
        return metrics.tracked or self.spec.is_gated

    def count_matched(
        self, side: Side, batch: Batch, matched: Array, metrics: StageMetrics
    ) -> None:
        """Count a side's rows by a mask of those that matched. Each row must come here once."""
        metrics.count_matched(side, len(batch), np.count_nonzero(matched))
        if self.spec.is_gated and side == LEFT:
            metrics.deferred.append(Deferred.counting(self.shown_keys(batch), matched))

    def join(self, batches: Sequence[Batch], metrics: StageMetrics) -> Batch:
        """Join two batches that hold every row of their keys. The shorter is the build side."""
        metrics.start_on(sum(map(len, batches)))
        build = LEFT if len(batches[LEFT]) < len(batches[RIGHT]) else RIGHT
        index = HashIndex(batches[build], self.encoder())
        if self.spec.unique[build]:
            require_unique(self.spec, build, self.keys_of(batches[build]), index.table)
        probe_keys = index.encoder.encode(batches[build.other])
        keys, matches = by_side(build, index.table.keys, probe_keys), index.table.probe(probe_keys)
        if self.spec.unique[build.other]:
            self.check_unique(build.other, [self._may_repeat(batches[build.other], matches)])
        return self.all_rows(batches, keys, build, matches, metrics)

    def _may_repeat(self, probes: Batch, matches: Matches) -> Batch:
        """Leave out the probe rows that matched, if each has a build row of its own."""
        matched = matches.probe_matched()
        if matches.count is None and matched.sum() == matches.build_matched().sum():
            return self.keys_of(probes).take(np.flatnonzero(~matched))
        return probes

    def probe(
        self,
        side: Side,
        batch: Batch,
        build: BuildSide[Batch],
        metrics: StageMetrics,
        pairs: bool = True,
    ) -> Matches:
        """Match and count a side's rows. The build side must have all of their partners.

        Without ``pairs``, the caller needs to know only which rows matched.
        """
        metrics.start_on(len(batch))
        index = self.index(build)
        keys = index.encoder.encode(batch)
        batches = by_side(side, batch, build.rows)
        found = index.table.probe(keys)
        matches = self._meeting_condition(batches, side.other, found, pairs, (build, index.table))
        if self.counts(metrics):
            metrics.count_rows(side, len(keys), keys.null_count)
            if self.spec.is_gated:
                self.count_matched(side, batch, matches.probe_matched(), metrics)
            else:
                metrics.count_matched(side, len(batch), matches.matched_count)
        return matches

    def _meeting_condition(
        self,
        batches: Sequence[Batch],
        build: Side,
        candidates: Matches,
        pairs: bool = True,
        shared: tuple[BuildSide[Batch], HashTable] | None = None,
    ) -> Matches:
        if not self.spec.has_condition:
            return candidates
        tester = self.tester(batches, build)
        near = tester.within_band(candidates, shared)
        blocks = tester.passing(near.blocks(tester.block_size))
        found = self.listed(batches, build, blocks, pairs and not self.spec.is_semi_or_anti)
        return found if near is candidates else _in_build_order(found)

    def tester(self, batches: Sequence[Batch], build: Side) -> PairTester:
        assert self.test is not None
        return PairTester(self.test, self.schemas, batches, build, self.resources)

    def listed(self, batches: Sequence[Batch], build: Side, blocks: Blocks, pairs: bool) -> Matches:
        """Collect blocks of pairs, and raise if they grow too many. Or keep one for each row."""
        length, build_length = len(batches[build.other]), len(batches[build])
        if not pairs:
            partners, probe_of = np.full(length, -1), np.full(build_length, -1)
            for probe_rows, build_rows in blocks:
                partners[probe_rows], probe_of[build_rows] = build_rows, probe_rows
            return ListedMatches(partners, None, None, build_length, probe_of)
        counts, found, total = np.zeros(length, np.int64), [np.arange(0)], 0
        row_bytes, rows_in = _row_bytes(batches, 0), length + build_length
        for probe_rows, build_rows in (block for block in blocks if len(block[0])):
            if explodes(rows_in, total := total + len(build_rows), row_bytes, self.resources):
                raise too_many_pairs(total, self.resources)
            counts[probe_rows[0] : probe_rows[-1] + 1] += np.bincount(probe_rows - probe_rows[0])
            found.append(build_rows)
        return ListedMatches.of(counts, np.concatenate(found), build_length)

    def settle(self, deferred: Deferred, metrics: StageMetrics) -> Iterator[Batch]:
        """Give those of the deferred rows that come out alone, by the other side's witnesses."""
        rows, witnesses = self.concat_sides(deferred.rows), self.concat_sides(deferred.witnesses)
        for side in (side for side in SIDES if len(rows[side])):
            yield self.lone_by_witnesses(side, rows[side], witnesses[side.other], metrics)

    def lone_by_witnesses(
        self, side: Side, batch: Batch, witnesses: Batch, metrics: StageMetrics
    ) -> Batch:
        """Count a side's rows, and return those that come out alone, as the witnesses say."""
        # Not ``build``: witnesses repeat their keys, which validation would refuse.
        build = BuildSide(witnesses.contiguous(), witnesses.nbytes)
        matches = self.probe(side, batch, build, metrics, pairs=False)
        return self.lone_rows(side, batch, matches.probe_matched())

    def all_rows(
        self,
        batches: Sequence[Batch],
        keys: Sequence[NormalizedKeys],
        build: Side,
        matches: Matches,
        metrics: StageMetrics,
        before: Array | None = None,
    ) -> Batch:
        """Count both sides and return all output, for matches that are complete for both.

        A merge passes ``before``: for each probe row, how many build rows sort before it. The
        unmatched build rows then go where they keep the output in key order, and not at its end.
        """
        metrics.start_on(sum(map(len, batches)))
        matches = self._meeting_condition(batches, build, matches)
        needed = self.counts(metrics) or self.spec.emits_alone(build)
        build_matched = matches.build_matched() if needed else np.empty(0, bool)
        if self.counts(metrics):
            matched = by_side(build, build_matched, matches.probe_matched())
            for side in SIDES:
                metrics.count_rows(side, len(keys[side]), keys[side].null_count)
                self.count_matched(side, batches[side], matched[side], metrics)
        if not self.spec.emits_alone(build):
            return self.probed_rows(batches, build, matches)
        if self.spec.is_semi_or_anti:
            return self.lone_rows(build, batches[build], build_matched)
        lone = self._lone(build_matched)
        picks = self._pairs(batches, build, matches)
        probes, partners = picks[build.other], picks[build]
        assert partners is not None
        numbers = np.arange(len(partners)) if probes is None else probes.numbers
        at = len(numbers) if before is None else np.searchsorted(before[numbers], lone, "right")
        build_rows = RowSelection(np.insert(partners.numbers, at, lone))
        probe_rows = RowSelection(np.insert(numbers, at, np.full(len(lone), -1)))
        return self.output.rows(batches, by_side(build, build_rows, probe_rows))

    def probed_rows(
        self,
        batches: Sequence[Batch],
        build: Side,
        matches: Matches,
        witnesses: Batch | None = None,
    ) -> Batch:
        """Return the output that the probe rows decide, which is all but the lone build rows.

        If the task has only some of a key's probe rows, ``witnesses`` give an error their total.
        """
        if self.spec.is_semi_or_anti:
            return self.lone_rows(build.other, batches[build.other], matches.probe_matched())
        return self.output.rows(batches, self._pairs(batches, build, matches, witnesses))

    def lone_rows(self, side: Side, batch: Batch, matched: Array) -> Batch:
        """Return the side's rows that come out with no partner beside them, if ``how`` has any."""
        if not self.spec.emits_alone(side):
            return self.output.no_rows()
        rows = self._lone(matched)
        batches = by_side(side, batch, self.schemas[side.other].empty())
        return self.output.rows(
            batches, by_side(side, RowSelection(rows), RowSelection(np.full(len(rows), -1)))
        )

    def _lone(self, matched: Array) -> Array:
        return np.flatnonzero(matched if self.spec.how == "semi" else ~matched)

    def _pairs(
        self,
        batches: Sequence[Batch],
        build: Side,
        matches: Matches,
        witnesses: Batch | None = None,
    ) -> Picks:
        if isinstance(self.spec.match, Diff):
            # Its keys are unique, so each probe row has one partner at most.
            differs = self.tester(batches, build).mask(matches.start)
            rows = np.flatnonzero(differs | ~matches.probe_matched())
            return by_side(build, RowSelection(matches.start[rows]), RowSelection(rows))
        self.guard(batches, build, matches, witnesses)
        probes, partners = matches.pairs(self.spec.preserves(build.other))
        return by_side(build, partners, probes)

    def guard(
        self,
        batches: Sequence[Batch],
        build: Side,
        matches: Matches,
        witnesses: Batch | None = None,
        unread_bytes: float = 0,
    ) -> None:
        """Raise if the pairs would be too many, and else make room for them.

        ``unread_bytes`` is the size of a row's values in the columns that the batches leave out.
        """
        if matches.count is not None:
            self.require_few_pairs(batches, build, matches, witnesses, unread_bytes)
            make_room(int(matches.count.sum() * _row_bytes(batches, unread_bytes)))

    def require_few_pairs(
        self,
        batches: Sequence[Batch],
        build: Side,
        matches: Matches,
        witnesses: Batch | None = None,
        unread_bytes: float = 0,
    ) -> None:
        """Raise, naming the heaviest key, if the pairs would exceed the limit on output."""
        assert matches.count is not None
        total = int(matches.count.sum())
        row_bytes = exploding_row_bytes(batches, total, self.resources, unread_bytes)
        if row_bytes is None:
            return
        row, probe_rows = matches.heaviest()
        width = len(self.domains)
        key = batches[build.other].key(row, width)
        if witnesses is not None:
            counted = (witnesses.key(i, width + 1) for i in range(len(witnesses)))
            probe_rows = sum(found[-1] for found in counted if found[:-1] == key)
        rows = by_side(build, int(matches.count[row]), probe_rows)
        raise explosion(total, row_bytes, self.resources, key, rows)


def _in_build_order(found: Matches) -> Matches:
    """Return listed matches with each probe row's partners in order, as a hash table gives them."""
    if found.count is None or found.order is None:
        return found
    offsets = np.repeat(np.arange(len(found.count)) * found.build_length, found.count)
    return replace(found, order=np.sort(offsets + found.order) - offsets)


def exploding_row_bytes(
    batches: Sequence[Batch], pairs: int, resources: Resources, unread_bytes: float = 0
) -> float | None:
    """Return the size of an output row if this many pairs are too many to make, else None."""
    size = _row_bytes(batches, unread_bytes)
    return size if explodes(sum(map(len, batches)), pairs, size, resources) else None


def _row_bytes(batches: Sequence[Batch], unread_bytes: float) -> float:
    return (
        _ROW_NUMBER_BYTES
        + unread_bytes
        + sum(batch.nbytes / max(1, len(batch)) for batch in batches)
    )
