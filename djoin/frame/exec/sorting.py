"""The sorting of one partition's shards, in parts if they are too many to hold at once.

A key may have more rows than a task can hold. So rows are cut into ranges of their key and then of
their *source*, the input partition or the shard that they came in. That keeps the sort stable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from dask.sizeof import sizeof

from djoin.frame.schema.batch import BatchSchema, name_of
from djoin.kernels.columns.batch import Batch
from djoin.kernels.columns.values import Key
from djoin.kernels.compiled import Array
from djoin.kernels.sort.ranges import quantile_boundaries, range_partition_ids, sort_batch
from djoin.plan.resources import Resources
from djoin.runtime.memory import budget
from djoin.runtime.resplit import part_count, spilled_parts
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.storage.source import runs_within

# Enough that a range is within about a tenth of its fair share.
_SAMPLES_PER_RANGE = 200


@dataclass(frozen=True)
class Sorter:
    """The order of a schema's keys. ``descending`` is for each, or None to leave rows unsorted."""

    schema: BatchSchema
    descending: Sequence[bool] | None

    @property
    def names(self) -> list[str]:
        return [name_of(key) for key in self.schema.keys_only().fields]

    def sorted(self, shards: Sequence[Batch]) -> Batch:
        batch = self.schema.concat(shards)
        return batch if self.descending is None else sort_batch(batch, self.names, self.descending)

    def in_parts(self, received: ReceivedShards, planned: Resources) -> Iterator[Batch]:
        """Give the shards' rows in order, in batches that each fit a task."""
        if (count := part_count(received.nbytes, planned)) is None:
            yield self.sorted([shard for _, shard in received])
        elif self.descending is None:
            sizes = [sizeof(shard) for _, shard in received.shards]
            for run in runs_within(sizes, budget(planned).target_bytes):
                shards = ReceivedShards(received.shards[run.start : run.stop])
                yield self.sorted([shard for _, shard in shards])
        else:
            yield from self._by_ranges(received, count)

    def _by_ranges(self, received: ReceivedShards, count: int) -> Iterator[Batch]:
        sources = len(received.shards)
        sample = Batch.concat(
            [self.sample(count, sources, i, shard) for i, (_, shard) in enumerate(received)]
        )
        boundaries = self.boundaries_by_source(sample, count)

        def pieces() -> Iterator[tuple[int, int, Batch]]:
            for source, (_, shard) in enumerate(received):
                ids = self.ids_by_source(boundaries, source, shard)
                for number, piece in shard.split(ids, len(boundaries) + 1).items():
                    yield source, number, piece

        with spilled_parts(pieces()) as parts:
            for number in sorted(parts):
                yield self.sorted([piece for _, piece in parts[number]])

    def sample(self, count: int, sources: int, source: int, batch: Batch) -> Batch:
        """Sample one of ``sources`` batches for ``count`` ranges.

        The result has the keys, the source, and how many rows each sampled one stands for.
        """
        size = min(len(batch), max(20, _SAMPLES_PER_RANGE * count // sources))
        rows = np.random.default_rng(source).choice(len(batch), size, replace=False)
        keys = self._with_source(source, batch.first_columns(self.schema.width).take(rows))
        return Batch([*keys.columns, pa.array(np.full(size, len(batch) / max(1, size)))], size)

    def boundaries_by_source(self, sample: Batch, count: int) -> list[Key]:
        """Return the keys and sources that cut the sampled rows into ``count`` equal ranges."""
        names, descending = [*self.names, "the source"], [*(self.descending or ()), False]
        return quantile_boundaries(sample, names, descending, count, among_nulls=True)

    def ids_by_source(self, boundaries: Sequence[Key], source: int, batch: Batch) -> Array:
        """Return each row's range among those boundaries."""
        keys = self._with_source(source, batch.first_columns(self.schema.width))
        return range_partition_ids(keys, boundaries, [*(self.descending or ()), False])

    @staticmethod
    def _with_source(source: int, keys: Batch) -> Batch:
        return Batch([*keys.columns, pa.array(np.full(len(keys), source))], len(keys))
