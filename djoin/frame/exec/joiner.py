"""What every strategy's join task does once its rows are at hand: match, guard and count.

The *build side* is the one that is indexed, and the *probe side* is looked up in that index. A
kernel gives ``Matches``, which are row numbers. They become the output in one gather per column.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from djoin.frame.exec.hash_index import HashIndex
from djoin.frame.exec.output import OutputBuilder, Picks
from djoin.frame.exec.validation import require_unique
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection
from djoin.kernels.compiled import Array
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import KeyEncoder, NormalizedKeys, count_null_keys
from djoin.kernels.matches import Matches
from djoin.observe.metrics import StageMetrics
from djoin.plan.resources import Resources
from djoin.plan.spec import LEFT, RIGHT, SIDES, Side, by_side
from djoin.plan.statistics import build_side_bytes, peak_build_bytes
from djoin.runtime.build_side import BuildSide
from djoin.runtime.joiner import Joiner
from djoin.runtime.limits import explodes, explosion
from djoin.runtime.memory import make_room

_ROW_NUMBER_BYTES = 16


@dataclass(frozen=True)
class FrameJoiner(Joiner[Batch]):
    """The joiner of batches on equal keys. ``domains`` say how each pair of key columns compares.

    An argument called ``batches`` is a left and a right batch.
    """

    domains: Sequence[Domain]
    output: OutputBuilder

    @property
    def schemas(self) -> Sequence[BatchSchema]:
        return self.output.inputs

    def encoder(self) -> KeyEncoder:
        return KeyEncoder(self.domains, self.spec.nulls_equal)

    def keys_of(self, batch: Batch) -> Batch:
        return batch.first_columns(len(self.domains))

    def concat_sides(self, parts: Iterable[tuple[Side, Batch]]) -> list[Batch]:
        """Return one batch for each side, from batches that each come after their side."""
        listed = list(parts)
        return [self.schemas[side].concat([b for s, b in listed if s == side]) for side in SIDES]

    def weight(self, part: Batch) -> int:
        return peak_build_bytes(self.spec.kind, part.nbytes, len(part))

    def build(self, side: Side, parts: Sequence[Batch]) -> BuildSide[Batch]:
        batch = self.schemas[side].concat(parts).contiguous()
        build = BuildSide(batch, build_side_bytes(self.spec.kind, batch.nbytes, len(batch)))
        if self.spec.unique[side]:
            require_unique(side, self.keys_of(batch), self.index(build).table)
        return build

    def index(self, build: BuildSide[Batch]) -> HashIndex:
        return build.index(lambda batch: HashIndex(batch, self.encoder()))

    def check_unique(self, side: Side, parts: Sequence[Batch]) -> None:
        if self.spec.unique[side] and parts:
            keys = Batch.concat([self.keys_of(part) for part in parts])
            require_unique(side, keys, HashIndex(keys, self.encoder()).table)

    def count_rows(self, side: Side, batch: Batch, metrics: StageMetrics) -> None:
        """Count a side's rows and null keys, where no probe does."""
        if metrics.tracked:
            metrics.count_rows(side, len(batch), count_null_keys(self.keys_of(batch)))

    def join(self, batches: Sequence[Batch], metrics: StageMetrics) -> Batch:
        """Join two batches that hold every row of their keys. The shorter is the build side."""
        build = LEFT if len(batches[LEFT]) < len(batches[RIGHT]) else RIGHT
        index = HashIndex(batches[build], self.encoder())
        if self.spec.unique[build]:
            require_unique(build, self.keys_of(batches[build]), index.table)
        self.check_unique(build.other, [batches[build.other]])
        probe_keys = index.encoder.encode(batches[build.other])
        keys = by_side(build, index.table.keys, probe_keys)
        return self.all_rows(batches, keys, build, index.table.probe(probe_keys), metrics)

    def probe(
        self, side: Side, batch: Batch, build: BuildSide[Batch], metrics: StageMetrics
    ) -> Matches:
        """Match and count a side's rows. The build side must have all of their partners."""
        index = self.index(build)
        keys = index.encoder.encode(batch)
        matches = index.table.probe(keys)
        if metrics.tracked:
            metrics.count_rows(side, len(keys), keys.null_count)
            metrics.count_matched(side, len(keys), np.count_nonzero(matches.probe_matched()))
        return matches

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
        needed = metrics.tracked or self.spec.emits_alone(build)
        build_matched = matches.build_matched() if needed else np.empty(0, bool)
        if metrics.tracked:
            matched = by_side(build, build_matched, matches.probe_matched())
            for side in SIDES:
                metrics.count_rows(side, len(keys[side]), keys[side].null_count)
                metrics.count_matched(side, len(matched[side]), np.count_nonzero(matched[side]))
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
        """Raise, naming the heaviest key, if the pairs would be too many. Else make room for them.

        ``unread_bytes`` is the size of a row's values in the columns that the batches leave out.
        """
        if matches.count is None:
            return
        total = int(matches.count.sum())
        row_bytes = exploding_row_bytes(batches, total, self.resources, unread_bytes)
        if row_bytes is None:
            make_room(int(total * _row_bytes(batches, unread_bytes)))
            return
        row, probe_rows = matches.heaviest()
        width = len(self.domains)
        key = batches[build.other].key(row, width)
        if witnesses is not None:
            counted = (witnesses.key(i, width + 1) for i in range(len(witnesses)))
            probe_rows = sum(found[-1] for found in counted if found[:-1] == key)
        rows = by_side(build, int(matches.count[row]), probe_rows)
        raise explosion(total, row_bytes, self.resources, key, rows)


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
