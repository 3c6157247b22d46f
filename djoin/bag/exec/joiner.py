"""The hash join of records: the build side goes into a dict, and the probe side streams past."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, repeat
from operator import not_
from typing import Any

from djoin.bag.exec.keys import Chunk, null_flags
from djoin.bag.exec.partitioning import BufferedChunks
from djoin.bag.exec.spill_buffer import MEMORY_PER_PICKLED_BYTE, SpillBuffer
from djoin.errors import LimitError
from djoin.kernels.columns.values import as_key, holds_null
from djoin.observe.metrics import StageMetrics
from djoin.plan.spec import LEFT, Side, by_side
from djoin.runtime.build_side import BuildSide
from djoin.runtime.joiner import Joiner
from djoin.runtime.limits import explodes, explosion
from djoin.runtime.validation import require_no_repeats

PAIR_BYTES = 64  # A tuple of two, and its slot in a list.


class RecordTable:
    """The build side's records by key.

    ``repeats`` has the number of records of each key that has several. ``unmatchable`` has the
    records whose null key matches nothing.
    """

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


@dataclass(frozen=True)
class BagJoiner(Joiner[SpillBuffer]):
    """The joiner of records. Its output comes lazily, as one iterable for each chunk.

    Its matched set is the set of the build side's keys that were met. Unlike row numbers, keys stay
    true if the build side is computed again in another order.
    """

    def weight(self, part: SpillBuffer) -> int:
        return MEMORY_PER_PICKLED_BYTE * part.nbytes

    def build(self, side: Side, parts: Sequence[SpillBuffer]) -> BuildSide[BufferedChunks]:
        build = BuildSide(BufferedChunks(parts), sum(map(self.weight, parts)))
        if self.spec.unique[side]:
            self.index(side, build)
        return build

    def index(self, side: Side, build: BuildSide[BufferedChunks]) -> RecordTable:
        return build.index(lambda chunks: self.table(side, chunks))

    def table(self, side: Side, chunks: Iterable[Chunk]) -> RecordTable:
        """Return a side's records by key. Raise if a key repeats and ``validate`` forbids that."""
        table = RecordTable(chunks, self.spec.nulls_equal)
        if self.spec.unique[side]:
            require_no_repeats(side, map(as_key, table.repeats))
        return table

    def check_unique(self, side: Side, parts: Sequence[SpillBuffer]) -> None:
        if self.spec.unique[side]:
            self.table(side, BufferedChunks(parts))

    def hash_join(
        self, build: Side, sides: Sequence[Iterable[Chunk]], metrics: StageMetrics
    ) -> Iterator[Iterable[Any]]:
        """Join a left and a right stream that hold every record of their keys."""
        table = self.table(build, sides[build])
        metrics.count_rows(build, table.rows, table.null_keys)
        stream = self._checked_unique(build.other, sides[build.other])
        needed = metrics.tracked or self.spec.emits_alone(build)
        matched: set[Any] | None = set() if needed else None
        yield from self.probe(build, table, stream, matched, metrics)
        if matched is not None:
            yield self.rest(build, table, matched, metrics)

    def probe(
        self,
        build: Side,
        table: RecordTable,
        chunks: Iterable[Chunk],
        matched: set[Any] | None,
        metrics: StageMetrics,
        totals: Counter[Any] | None = None,
    ) -> Iterator[Iterable[Any]]:
        """Give the output that the probe records decide, and add the keys met to ``matched``.

        If the task has only some of a key's probe records, ``totals`` give an error their number.
        """
        side, spec = build.other, self.spec
        if table.repeats and not spec.is_semi_or_anti:
            chunks = self._guarded(build, table, chunks, totals)
        # No group is a list this short, so counting these never compares a record.
        no_partner = [None] if spec.preserves(side) and not spec.is_semi_or_anti else []
        metrics.count_rows(side, 0, 0)
        metrics.count_matched(side, 0, 0)
        for keys, records in chunks:
            found = list(map(table.groups.get, keys, repeat(no_partner)))
            if matched is not None:
                matched.update(filter(table.groups.__contains__, keys))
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
        self, build: Side, table: RecordTable, matched: set[Any], metrics: StageMetrics
    ) -> Iterable[Any]:
        """Return the build records that come out alone, once every probe record has passed."""
        count = sum(len(table.groups.get(key, ())) for key in matched)
        metrics.count_matched(build, table.rows, count)
        if not self.spec.emits_alone(build):
            return ()
        semi = self.spec.how == "semi"
        metrics.count_output(count if semi else table.rows - count)
        groups = (group for key, group in table.groups.items() if (key in matched) == semi)
        records = chain(chain.from_iterable(groups), () if semi else table.unmatchable)
        return self._alone(build, records)

    def lone_records(
        self, side: Side, chunks: Iterable[Chunk], partners: Container[Any], metrics: StageMetrics
    ) -> Iterator[Iterable[Any]]:
        """Give the side's records that come out alone, given the keys that the other side has."""
        for keys, records in self._checked_unique(side, chunks):
            matched = list(map(partners.__contains__, keys))
            metrics.count_rows(side, len(keys), sum(null_flags(keys) or ()))
            metrics.count_matched(side, len(keys), sum(matched))
            if self.spec.emits_alone(side):
                wanted = matched if self.spec.how == "semi" else map(not_, matched)
                alone = list(compress(records, wanted))
                metrics.count_output(len(alone))
                yield self._alone(side, alone)

    def explosion(self, made: int, key: Any, rows: Sequence[int]) -> LimitError:
        """Return the error for ``made`` pairs. ``rows`` is the heaviest key's on each side."""
        shown = () if self.spec.how == "cross" else as_key(key)
        return explosion(made, PAIR_BYTES, self.resources, shown, rows)

    def _alone(self, side: Side, records: Iterable[Any]) -> Iterable[Any]:
        return records if self.spec.is_semi_or_anti else (by_side(side, x, None) for x in records)

    def _checked_unique(self, side: Side, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Pass the chunks on, making ``table``'s check of a side that gets no table."""
        seen: set[Any] = set()
        for chunk in chunks:
            repeats = {}
            for key in chunk[0] if self.spec.unique[side] else ():
                if key in seen and (self.spec.nulls_equal or not holds_null(key)):
                    repeats[key] = as_key(key)
                seen.add(key)
            require_no_repeats(side, repeats.values())
            yield chunk

    def _guarded(
        self, build: Side, table: RecordTable, chunks: Iterable[Chunk], totals: Counter[Any] | None
    ) -> Iterator[Chunk]:
        """Pass the chunks on, but count each one's pairs before any is made."""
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
                rows = by_side(build, table.repeats[key], (totals or seen)[key])
                raise self.explosion(sum(pairs.values()), key, rows)
            yield chunk
