"""What every strategy's join task does once its rows are at hand: match, guard, count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from djoin.frame.exec.hash_index import BuildSide
from djoin.frame.exec.output import OutputBuilder, Picks
from djoin.frame.exec.validation import require_unique
from djoin.frame.schema.batch import BatchSchema
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import Rows
from djoin.kernels.compiled import Array
from djoin.kernels.hash.table import HashTable
from djoin.kernels.keys.domains import Domain
from djoin.kernels.keys.encoding import Encoder, Keys
from djoin.kernels.matches import Matches
from djoin.observe.metrics import JoinTag, StageMetrics
from djoin.plan.spec import LEFT, RIGHT, SIDES, JoinSpec, Side, by_side
from djoin.plan.statistics import Resources
from djoin.runtime.limits import explodes, explosion

_ROW_NUMBER_BYTES = 16


@dataclass(frozen=True)
class Joiner:
    tag: JoinTag
    spec: JoinSpec
    domains: Sequence[Domain]
    output: OutputBuilder

    @property
    def input_schemas(self) -> Sequence[BatchSchema]:
        return self.output.input_schemas

    @property
    def resources(self) -> Resources:
        return self.output.resources

    def encoder(self) -> Encoder:
        return Encoder(self.domains, self.spec.nulls_equal)

    def keys_of(self, batch: Batch) -> Batch:
        return batch.leading(len(self.domains))

    def by_side(self, pieces: Sequence[tuple[int, Batch]]) -> list[Batch]:
        return [
            self.input_schemas[side].concat([b for s, b in pieces if s == side]) for side in SIDES
        ]

    def check_unique(self, side: Side, batch: Batch, table: HashTable | None = None) -> None:
        if self.spec.unique[side]:
            table = table or HashTable(self.encoder().learn(batch)[0])
            require_unique(side, self.keys_of(batch), table)

    def hold(self, side: Side, batch: Batch) -> BuildSide:
        held = BuildSide(batch, self.encoder())
        if self.spec.unique[side]:
            self.check_unique(side, held.batch, held.table())
        return held

    def hash_join(self, batches: Sequence[Batch], metrics: StageMetrics) -> Batch:
        """Join two batches that hold every row of their keys, with a table on the shorter."""
        held = LEFT if len(batches[LEFT]) < len(batches[RIGHT]) else RIGHT
        encoder = self.encoder()
        table = HashTable(encoder.learn(batches[held])[0])
        self.check_unique(held, batches[held], table)
        self.check_unique(held.other, batches[held.other])
        probing = encoder.encode(batches[held.other])
        keys = by_side(held, table.keys, probing)
        return self.finish(batches, keys, held, table.probe(probing), metrics)

    def finish(
        self,
        batches: Sequence[Batch],
        keys: Sequence[Keys],
        held: Side,
        matches: Matches,
        metrics: StageMetrics,
        before: Array | None = None,
    ) -> Batch:
        """The output for complete matches. ``before``, from a merge, keeps it in key order."""
        needed = metrics.tracked or self.spec.needs_matched_bitmap(held)
        build_matched = matches.build_matched() if needed else np.empty(0, bool)
        if metrics.tracked:
            for side, matched in zip(
                SIDES, by_side(held, build_matched, matches.probe_matched()), strict=True
            ):
                metrics.count_rows(side, len(keys[side]), keys[side].null_count)
                metrics.count_matched(side, len(matched), np.count_nonzero(matched))
        if not self.spec.needs_matched_bitmap(held):
            return self.probed_rows(batches, held, matches)
        rest = self._settled(build_matched)
        if self.spec.is_semi_or_anti:
            return self.output.rows(batches, (Rows(rest), None))
        picks = self._pairs(batches, held, matches)
        probing, partners = picks[held.other], picks[held]
        assert partners is not None
        numbers = np.arange(len(partners)) if probing is None else probing.numbers
        at = len(numbers) if before is None else np.searchsorted(before[numbers], rest, "right")
        held_rows = Rows(np.insert(partners.numbers, at, rest))
        probe_rows = Rows(np.insert(numbers, at, np.full(len(rest), -1)))
        return self.output.rows(batches, by_side(held, held_rows, probe_rows))

    def probe(self, side: Side, batch: Batch, held: BuildSide, metrics: StageMetrics) -> Matches:
        """Look a side's rows up among all the partners that they have, and count them."""
        table = held.table()
        keys = held.encoder.encode(batch)
        matches = table.probe(keys)
        if metrics.tracked:
            metrics.count_rows(side, len(keys), keys.null_count)
            metrics.count_matched(side, len(keys), np.count_nonzero(matches.probe_matched()))
        return matches

    def probed_rows(self, batches: Sequence[Batch], held: Side, matches: Matches) -> Batch:
        """The output that the probing rows decide by themselves."""
        if self.spec.is_semi_or_anti:
            return self.lone_rows(held.other, batches[held.other], matches.probe_matched())
        return self.output.rows(batches, self._pairs(batches, held, matches))

    def lone_rows(self, side: Side, batch: Batch, matched: Array) -> Batch:
        """The side's rows that come out with no partner beside them, if ``how`` has any."""
        if not self.spec.needs_matched_bitmap(side):
            return self.output.no_rows()
        rows = self._settled(matched)
        batches = by_side(side, batch, self.input_schemas[side.other].empty())
        return self.output.rows(batches, by_side(side, Rows(rows), Rows(np.full(len(rows), -1))))

    def _settled(self, matched: Array) -> Array:
        return np.flatnonzero(matched if self.spec.how == "semi" else ~matched)

    def _pairs(self, batches: Sequence[Batch], held: Side, matches: Matches) -> Picks:
        self.guard(batches, held, matches)
        probing, partners = matches.pairs(self.spec.preserves(held.other))
        return by_side(held, partners, probing)

    def exploding_row_bytes(self, batches: Sequence[Batch], total: int) -> float | None:
        """What an output row takes, if ``total`` of them are too many."""
        size = _ROW_NUMBER_BYTES + sum(batch.nbytes / max(1, len(batch)) for batch in batches)
        return size if explodes(sum(map(len, batches)), total, size, self.resources) else None

    def guard(
        self, batches: Sequence[Batch], held: Side, matches: Matches, witnesses: Batch | None = None
    ) -> None:
        """``witnesses`` know the probing side's rows per key, where a task has only some."""
        if matches.count is None:
            return
        total = int(matches.count.sum())
        row_bytes = self.exploding_row_bytes(batches, total)
        if row_bytes is None:
            return
        row, ours = matches.heaviest()
        width = len(self.domains)
        key = batches[held.other].key(row, width)
        if witnesses is not None:
            seen = (witnesses.key(i, width + 1) for i in range(len(witnesses)))
            ours = sum(found[-1] for found in seen if found[:-1] == key)
        rows = by_side(held, int(matches.count[row]), ours)
        raise explosion(total, row_bytes, self.resources, key, rows)
