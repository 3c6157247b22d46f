"""The hash join of records: one side is held in a dict while the other streams past."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice, repeat
from operator import not_
from typing import Any

from djoin.bag.exec.keys import Chunk, null_flags
from djoin.errors import LimitError
from djoin.kernels.columns.values import as_key, holds_null
from djoin.observe.metrics import JoinTag, StageMetrics
from djoin.plan.spec import LEFT, JoinSpec, Side, by_side
from djoin.plan.statistics import Resources
from djoin.runtime.limits import explodes, explosion
from djoin.runtime.validation import SHOWN_KEYS, repeated

PAIR_BYTES = 64  # A tuple of two, and its place in a list.


class RecordTable:
    """The held side's records by key."""

    def __init__(self, chunks: Iterable[Chunk], nulls_equal: bool) -> None:
        # A lone record sits in a tuple, which a probe reaches with one cache miss less than a list.
        self.groups: dict[Any, tuple[Any] | list[Any]] = {}
        several: dict[Any, list[Any]] = {}
        self.unmatchable: list[Any] = []
        self.rows = self.null_keys = 0
        for keys, records in chunks:
            self.rows += len(keys)
            pairs: Iterable[tuple[Any, Any]] = zip(keys, records, strict=True)
            if nulls := null_flags(keys):
                self.null_keys += sum(nulls)
                if not nulls_equal:
                    self.unmatchable += compress(records, nulls)
                    pairs = compress(pairs, map(not_, nulls))
            for key, record in pairs:
                if key not in self.groups:
                    self.groups[key] = (record,)
                elif key in several:
                    several[key].append(record)
                else:
                    self.groups[key] = several[key] = [*self.groups[key], record]
        self.repeats = {key: len(group) for key, group in several.items()}

    def require_unique(self, side: Side) -> None:
        if shown := list(map(as_key, islice(self.repeats, SHOWN_KEYS))):
            raise repeated(side, shown)


@dataclass(frozen=True)
class Joiner:
    tag: JoinTag
    spec: JoinSpec
    resources: Resources

    def hash_join(
        self, held: Side, sides: Sequence[Iterable[Chunk]], metrics: StageMetrics
    ) -> Iterator[Iterable[Any]]:
        """Join two streams that hold every record of their keys."""
        table = self.table(held, sides[held])
        metrics.count_rows(held, table.rows, table.null_keys)
        stream = self.checked_unique(held.other, sides[held.other])
        met: set[Any] | None = (
            set() if metrics.tracked or self.spec.needs_matched_bitmap(held) else None
        )
        yield from self.probe(held, table, stream, met, metrics)
        if met is not None:
            yield self.rest(held, table, met, metrics)

    def table(self, side: Side, chunks: Iterable[Chunk]) -> RecordTable:
        table = RecordTable(chunks, self.spec.nulls_equal)
        if self.spec.unique[side]:
            table.require_unique(side)
        return table

    def checked_unique(self, side: Side, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        seen: set[Any] = set()
        for chunk in chunks:
            repeats = {}
            for key in chunk[0] if self.spec.unique[side] else ():
                if key in seen and (self.spec.nulls_equal or not holds_null(key)):
                    repeats[key] = as_key(key)
                seen.add(key)
            if repeats:
                raise repeated(side, list(repeats.values())[:SHOWN_KEYS])
            yield chunk

    def probe(
        self,
        held: Side,
        table: RecordTable,
        chunks: Iterable[Chunk],
        met: set[Any] | None,
        metrics: StageMetrics,
        totals: Counter[Any] | None = None,
    ) -> Iterator[Iterable[Any]]:
        """The output that the streaming records decide, chunk by chunk. Adds to ``met`` keys.

        ``totals`` are the streaming side's records per key, where a task has only some.
        """
        side, spec = held.other, self.spec
        if table.repeats and not spec.is_semi_or_anti:
            chunks = self._guarded(held, table, chunks, totals)
        # No group is a list this short, so counting these never compares a record.
        no_partner = [None] if spec.preserves(side) and not spec.is_semi_or_anti else []
        metrics.count_rows(side, 0, 0)
        metrics.count_matched(side, 0, 0)
        for keys, records in chunks:
            found = list(map(table.groups.get, keys, repeat(no_partner)))
            if met is not None:
                met.update(filter(table.groups.__contains__, keys))
            if metrics.tracked:
                metrics.count_rows(side, len(keys), sum(null_flags(keys) or ()))
                metrics.count_matched(side, len(keys), len(keys) - found.count(no_partner))
            if spec.is_semi_or_anti:
                wanted = found if spec.how == "semi" else map(not_, found)
                output = list(compress(records, wanted)) if side == LEFT else []
                metrics.count_output(len(output))
                yield output
                continue
            if metrics.tracked:
                metrics.count_output(sum(map(len, found)))
            partners = zip(records, found, strict=True)
            if side == LEFT:
                yield ((record, other) for record, group in partners for other in group)
            else:
                yield ((other, record) for record, group in partners for other in group)

    def rest(
        self, held: Side, table: RecordTable, met: set[Any], metrics: StageMetrics
    ) -> Iterable[Any]:
        """The held records that come out alone, once every streaming record has passed."""
        matched = sum(len(table.groups.get(key, ())) for key in met)
        metrics.count_matched(held, table.rows, matched)
        if not self.spec.needs_matched_bitmap(held):
            return ()
        semi = self.spec.how == "semi"
        metrics.count_output(matched if semi else table.rows - matched)
        groups = (group for key, group in table.groups.items() if (key in met) == semi)
        records = chain(chain.from_iterable(groups), () if semi else table.unmatchable)
        return self._alone(held, records)

    def settle(
        self, side: Side, chunks: Iterable[Chunk], partners: Container[Any], metrics: StageMetrics
    ) -> Iterator[Iterable[Any]]:
        """The same for streaming records, given the keys that the other side has."""
        for keys, records in self.checked_unique(side, chunks):
            matched = list(map(partners.__contains__, keys))
            metrics.count_rows(side, len(keys), sum(null_flags(keys) or ()))
            metrics.count_matched(side, len(keys), sum(matched))
            if self.spec.needs_matched_bitmap(side):
                wanted = matched if self.spec.how == "semi" else map(not_, matched)
                alone = list(compress(records, wanted))
                metrics.count_output(len(alone))
                yield self._alone(side, alone)

    def _alone(self, side: Side, records: Iterable[Any]) -> Iterable[Any]:
        return records if self.spec.is_semi_or_anti else (by_side(side, x, None) for x in records)

    def explosion(self, made: int, key: Any, rows: Sequence[int]) -> LimitError:
        shown = () if self.spec.how == "cross" else as_key(key)
        return explosion(made, PAIR_BYTES, self.resources, shown, rows)

    def _guarded(
        self, held: Side, table: RecordTable, chunks: Iterable[Chunk], totals: Counter[Any] | None
    ) -> Iterator[Chunk]:
        """Count each chunk's pairs before any is made."""
        stream, seen = iter(chunks), Counter[Any]()
        rows_in, made = table.rows, 0
        for chunk in stream:
            repeated_keys = list(filter(table.repeats.__contains__, chunk[0]))
            seen.update(repeated_keys)
            rows_in += len(chunk[0])
            made += sum(map(table.repeats.__getitem__, repeated_keys))
            if explodes(rows_in, made, PAIR_BYTES, self.resources):
                seen.update(key for keys, _ in stream for key in keys if key in table.repeats)
                pairs = {key: rows * table.repeats[key] for key, rows in seen.items()}
                key = max(pairs, key=pairs.__getitem__)
                rows = by_side(held, table.repeats[key], (totals or seen)[key])
                raise self.explosion(sum(pairs.values()), key, rows)
            yield chunk
