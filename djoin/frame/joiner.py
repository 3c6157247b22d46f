"""What every strategy's join task does once its rows are at hand: match, gather, count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from djoin.errors import KeyTypeError
from djoin.frame.checks import require_unique
from djoin.frame.schema import INDICATOR, Output, Schema
from djoin.frame.shapes import Framer, Shape
from djoin.kernels.batch import Batch, column_bytes
from djoin.kernels.columns import Column, concat, conform
from djoin.kernels.compiled import Array
from djoin.kernels.domains import Domain
from djoin.kernels.gather import Rows, gather
from djoin.kernels.keys import Encoder, Keys
from djoin.kernels.matches import Matches
from djoin.kernels.table import HashTable
from djoin.observe.recording import JoinTag, Note
from djoin.plan.spec import LEFT, RIGHT, SIDES, JoinSpec, by_side

Picks = Sequence[Rows | None]  # Per side: the row behind each output row.


@dataclass(frozen=True)
class Joiner:
    tag: JoinTag
    spec: JoinSpec
    domains: Sequence[Domain]
    shapes: Sequence[Shape]
    schema: Schema
    framer: Framer

    def encoder(self) -> Encoder:
        return Encoder(self.domains, self.spec.nulls_equal)

    def check_unique(self, side: int, batch: Batch, table: HashTable | None = None) -> None:
        if self.spec.unique[side]:
            table = table or HashTable(self.encoder().learn(batch)[0])
            require_unique(side, batch.leading(len(self.domains)), table)

    def hash_join(self, batches: Sequence[Batch], note: Note) -> pd.DataFrame:
        """Join two batches that hold every row of their keys, with a table on the shorter."""
        held = LEFT if len(batches[LEFT]) < len(batches[RIGHT]) else RIGHT
        encoder = self.encoder()
        table = HashTable(encoder.learn(batches[held])[0])
        self.check_unique(held, batches[held], table)
        self.check_unique(1 - held, batches[1 - held])
        probing = encoder.encode(batches[1 - held])
        keys = by_side(held, table.keys, probing)
        return self.finish(batches, keys, held, table.probe(probing), note)

    def finish(
        self,
        batches: Sequence[Batch],
        keys: Sequence[Keys],
        held: int,
        matches: Matches,
        note: Note,
        before: Array | None = None,
    ) -> pd.DataFrame:
        """The output for complete matches. ``before``, from a merge, keeps it in key order."""
        needed = note.tracked or self.spec.needs_all_matches(held)
        held_matched = matches.held_matched() if needed else np.empty(0, bool)
        if note.tracked:
            for side, matched in zip(
                SIDES, by_side(held, held_matched, matches.probe_matched()), strict=True
            ):
                note.count_rows(side, len(keys[side]), keys[side].null_count)
                note.count_matched(side, len(matched), np.count_nonzero(matched))
        if not self.spec.needs_all_matches(held):
            return self.frame(batches, self.probed_picks(held, matches), note)
        rest = self.settled_rows(held_matched)
        if self.spec.left_only:
            return self.frame(batches, (Rows(rest), None), note)
        picks = self.probed_picks(held, matches)
        probing, partners = picks[1 - held], picks[held]
        assert partners is not None
        numbers = np.arange(len(partners)) if probing is None else probing.numbers
        at = len(numbers) if before is None else np.searchsorted(before[numbers], rest, "right")
        held_rows = Rows(np.insert(partners.numbers, at, rest))
        probe_rows = Rows(np.insert(numbers, at, np.full(len(rest), -1)))
        return self.frame(batches, by_side(held, held_rows, probe_rows), note)

    def probed_picks(self, held: int, matches: Matches) -> Picks:
        """The output rows that the probing rows decide by themselves."""
        if self.spec.left_only:
            return Rows(self.settled_rows(matches.probe_matched())), None
        probing, partners = matches.pairs(self.spec.preserves(1 - held))
        return by_side(held, partners, probing)

    def settled_rows(self, matched: Array) -> Array:
        """The rows that come out alone: the matched for a semi join, else the unmatched."""
        return np.flatnonzero(matched if self.spec.how == "semi" else ~matched)

    def frame(self, batches: Sequence[Batch], picks: Picks, note: Note) -> pd.DataFrame:
        length = next(len(rows) for rows in picks if rows is not None)
        columns = [self._column(c, batches, picks, length) for c in self.schema.columns]
        levels = [self._column(c, batches, picks, length) for c in self.schema.levels]
        if note.tracked:
            note.count_output(length, sum(map(column_bytes, [*columns, *levels])))
        return self.framer.frame(columns, levels, length)

    def _column(
        self, output: Output, batches: Sequence[Batch], picks: Picks, length: int
    ) -> Column:
        sources = {
            side: batches[side].columns[self.shapes[side].fields.index(field)]
            for side, field in output.sources.items()
        }
        if len(sources) == 1:
            ((side, column),) = sources.items()
            return gather(column, picks[side])
        left, right = (np.arange(length) if rows is None else rows.numbers for rows in picks)
        if not sources:
            codes = np.where(right < 0, 0, np.where(left < 0, 1, 2))
            return pd.Categorical.from_codes(codes, dtype=INDICATOR)
        has_left = left >= 0
        parts = (
            gather(sources[LEFT], Rows(left[has_left])),
            gather(sources[RIGHT], Rows(right[~has_left])),
        )
        try:
            both = concat([conform(part, output.dtype) for part in parts])
        except ValueError as error:
            raise KeyTypeError(
                f"The outer join's key {output.label!r} is {output.dtype}, which can't hold one of "
                f"its values exactly: {error}. Give both keys one type, or two names."
            ) from error
        from_left = np.cumsum(has_left)
        order = np.where(has_left, from_left - 1, len(parts[LEFT]) + np.arange(length) - from_left)
        return gather(both, Rows(order))
