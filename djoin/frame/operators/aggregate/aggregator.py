"""The work of an aggregate's tasks: partial aggregates, their merge, and the final aggregate."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from djoin.frame.exec.rows import Origin, Rows
from djoin.frame.operators.aggregate.states import State, states_of, totals, with_shared_inputs
from djoin.frame.schema.batch import require_kind
from djoin.kernels.aggregate.groups import (
    Codes,
    Groups,
    codes_of_all,
    group_hashes,
    groups_by_values,
    groups_of,
)
from djoin.kernels.aggregate.reductions import missing
from djoin.kernels.columns.arrays import is_arrow
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.gather import RowSelection, gather_numbers
from djoin.kernels.hash.buckets import partition_ids, subpartition_ids
from djoin.observe.metrics import StageMetrics
from djoin.plan.logical import ColumnId, Columns, Measure
from djoin.plan.resources import Resources
from djoin.runtime.memory import make_room
from djoin.runtime.resplit import part_count, spilled_parts
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.rerun_check import KeyChecksum

# Whether grouping shrinks some rows is judged from runs of neighbours, as keys may lie together.
_SAMPLED_RUNS, _RUN_ROWS = 16, 1024
_GROUPING_BYTES_PER_ROW = 40  # Codes, a table of slots, and each row's group.
_MERGING_FACTOR = 3  # Merging takes about this many times the memory of narrow states.


@dataclass(frozen=True)
class Aggregator:
    """The task sink of an aggregate, with the steps that follow it. Its fields are the node's.

    It ``checks_reruns`` if its rows may differ when computed again, and its groups are exchanged.
    """

    keys: Sequence[ColumnId]
    measures: Mapping[ColumnId, Measure]
    dropna: Columns
    checks_reruns: bool = False

    @property
    def columns(self) -> list[ColumnId]:
        return [*self.keys, *self.measures]

    @cached_property
    def _measures(self) -> list[Measure]:
        return with_shared_inputs(list(self.measures.values()))

    @cached_property
    def _states(self) -> dict[State, slice]:
        """Each state's columns in a partial aggregate."""
        states = list(dict.fromkeys(state for x in self._measures for state in states_of(x)))
        starts = accumulate((state.width for state in states), initial=len(self.keys))
        return {x: slice(start, start + x.width) for x, start in zip(states, starts, strict=False)}

    def consume(self, blocks: Iterable[Rows], metrics: StageMetrics) -> Batch:
        partials: list[Batch] = []
        checksum = KeyChecksum()
        for rows in blocks:
            if self.checks_reruns:
                checksum.add(map(rows.column, self.keys))
            partials.append(self._partial(rows))
            # Each merge waits until the rows have doubled, so that all of them take linear time.
            if len(partials) > 1 and sum(map(len, partials[1:])) >= len(partials[0]):
                partials = [self.merge(partials)]
        if self.checks_reruns:
            checksum.require_same()
        return Batch.concat(partials)

    def _partial(self, rows: Rows) -> Batch:
        inputs = {state.input for state in self._states if state.input}
        make_room(_GROUPING_BYTES_PER_ROW * len(rows) + rows.copied_bytes(list(inputs)))
        for key in self.keys:  # Python objects can't be grouped, whatever a meta calls them.
            if (origin := rows.origin_of(key)) and not is_arrow(origin.columns[key]):
                require_kind(origin.columns[key], key.dtype, key)
        if not self.keys:
            groups = _one_group(len(rows))
        elif self._would_shrink(rows):
            groups = groups_of(self._key_codes(rows), len(rows))
        else:
            groups = Groups(*[np.arange(len(rows))] * 2)
        count, values = len(groups.first_rows), {x: rows.values(x) for x in inputs}
        firsts = rows if count == len(rows) else rows.take(RowSelection(groups.first_rows))
        columns = list(map(firsts.column, self.keys))
        for state in self._states:
            columns += state.reduced([values[state.input]] if state.input else [], groups, False)
        return self._without_null_keys(Batch(columns, count))

    def _would_shrink(self, rows: Rows) -> bool:
        """Whether a sample has more repeats than it would with as many groups as there are rows."""
        size = _SAMPLED_RUNS * _RUN_ROWS
        if len(rows) < 4 * size:
            return True
        starts = np.arange(_SAMPLED_RUNS) * (len(rows) // _SAMPLED_RUNS)
        sample = rows.take(RowSelection(np.add.outer(starts, np.arange(_RUN_ROWS)).ravel()))
        repeats = size - len(groups_by_values(sample.batch(self.keys).columns, size).first_rows)
        return repeats > size**2 / (2 * len(rows))

    def _key_codes(self, rows: Rows) -> Iterator[Codes]:
        """Give codes that are equal only where the keys are. The merge unites what they split."""
        by_build_side: dict[Origin, list[ColumnId]] = {}
        plain = []
        for key in self.keys:
            if (origin := rows.origin_of(key)) and origin.build:
                by_build_side.setdefault(origin, []).append(key)
            elif coded := rows.coded(key):
                yield Codes(coded.positions.numbers + 1, len(coded.values) + 1)
            else:
                plain.append(rows.column(key))
        yield from codes_of_all(plain, len(rows))
        for origin, columns in by_build_side.items():
            yield _build_side_codes(origin, columns, len(rows))

    def _without_null_keys(self, partial: Batch) -> Batch:
        keys = zip(self.keys, partial.columns, strict=False)
        masks = [x for key, own in keys if key in self.dropna and (x := missing(own)) is not None]
        return partial.take(np.flatnonzero(~np.logical_or.reduce(masks))) if masks else partial

    def merge(self, partials: Sequence[Batch]) -> Batch:
        """Return one partial aggregate of several neighbouring ones, with each group once."""
        batch, width = Batch.concat(partials), len(self.keys)
        make_room(_GROUPING_BYTES_PER_ROW * len(batch) + batch.nbytes)
        keys = batch.first_columns(width)
        groups = groups_by_values(keys.columns, len(batch)) if width else _one_group(len(batch))
        if len(groups.first_rows) == len(batch):
            return batch
        columns = list(keys.take(groups.first_rows).columns)
        for state, own in self._states.items():
            columns += state.reduced(batch.columns[own], groups, merges=True)
        return Batch(columns, len(groups.first_rows))

    def split(self, count: int, source: int, partial: Batch) -> list[Block]:
        """Split a partial aggregate among ``count`` partitions, as a join's shuffle would."""
        keys = partial.columns[: len(self.keys)]
        ids = partition_ids(group_hashes(keys), count) if count > 1 else 0
        # The first source reaches every partition, so that an empty one knows its states' types.
        return Block.split(partial, ids, count, to_all=source == 0)

    def merged(self, received: ReceivedShards, resources: Resources) -> Iterator[Batch]:
        """Merge a partition's shards. If they are too many, spill them and give it in parts."""
        if (count := part_count(_MERGING_FACTOR * received.nbytes, resources)) is None:
            yield self.merge([shard for _, shard in received])
            return

        def pieces() -> Iterator[tuple[int, int, Batch]]:
            for source, shard in received:
                ids = subpartition_ids(group_hashes(shard.columns[: len(self.keys)]), count)
                for number, piece in shard.split(ids, count).items():
                    yield source, number, piece

        with spilled_parts(pieces()) as parts:
            for number in sorted(parts):
                yield self.merge([piece for _, piece in parts[number]])

    def finish(self, merged: Batch) -> Rows:
        """Return the keys and the totals of a partial aggregate that has each group once."""
        columns = list(merged.columns[: len(self.keys)])
        for column, measure in zip(self.measures, self._measures, strict=True):
            states = [x for own in states_of(measure) for x in merged.columns[self._states[own]]]
            columns.append(totals(measure, states, column.dtype))
        return Rows.of(self.columns, Batch(columns, len(merged)))


def _one_group(length: int) -> Groups:
    return Groups(np.zeros(length, np.int64), np.zeros(1, np.int64))


def _build_side_codes(origin: Origin, columns: Sequence[ColumnId], length: int) -> Codes:
    """Return codes for a build side's columns, without gathering them."""
    assert origin.build is not None
    assert origin.selection is not None
    rows = origin.selection.numbers
    if 8 * length < origin.length:  # Too few rows to repay grouping the whole build side.
        return Codes(rows + 1, origin.length + 1)

    def group(_: Batch) -> Codes:
        found = groups_by_values([origin.columns[column] for column in columns], origin.length)
        count = len(found.first_rows)
        # They are read at random, so narrow ones miss the cache less often.
        return Codes(np.append(count, found.ids).astype("u1" if count < 256 else "i8"), count + 1)

    codes = origin.build.index(group, variant=tuple(columns))
    return Codes(gather_numbers(codes.values, rows + 1), codes.limit)
