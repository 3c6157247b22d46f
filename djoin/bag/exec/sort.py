"""The external merge sort of records, and the sampling that cuts a total sort into partitions.

It needs keys that have an order. It holds one *run*, which is as many records as it sorts in memory
at once. If there are more it spills each sorted run, and then merges the runs. It is stable.
"""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cmp_to_key
from itertools import accumulate, chain, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np

from djoin.bag.exec.keys import CHUNK_RECORDS, Chunk, KeyOf, unorderable
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.errors import DJoinError
from djoin.kernels.columns.values import NULL, as_key, holds_null
from djoin.kernels.compiled import Array

Row = tuple[Any, Any]  # A key and its record.
_MERGE_FAN = 64  # The most runs that are merged at once.
_SAMPLES = 500  # A large partition's sample has between this many keys and twice as many.


class _Reversed:
    """A wrapper that sorts in the opposite order to its value, but still before a null."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Reversed) and bool(self.value == other.value)

    def __lt__(self, other: Any) -> bool:
        return other is NULL or bool(other.value < self.value)


@dataclass(frozen=True)
class Order:
    """The order that a sort puts keys in. Nulls come last in every direction."""

    descending: Sequence[bool] = (False,)  # One flag for the whole key, or one for each part.
    compare: Callable[[Any, Any], int] | None = None

    @property
    def is_natural(self) -> bool:
        """Whether this is the ascending order that ``<`` gives the keys themselves."""
        return self.compare is None and not any(self.descending)

    def rank(self, key: Any) -> Any:
        """Return a stand-in for the key, such that ``<`` puts the stand-ins in this order."""
        if self.compare is not None:
            if holds_null(key):
                return (1,)
            ranked = cmp_to_key(self.compare)(key)
            return 0, _Reversed(ranked) if self.descending[0] else ranked
        if self.is_natural:
            return key
        parts = as_key(key)
        flags = self.descending if len(self.descending) > 1 else [True] * len(parts)
        return tuple(
            _Reversed(p) if down and p is not NULL else p
            for p, down in zip(parts, flags, strict=False)
        )

    def row_rank(self) -> Callable[[Row], Any]:
        """Return a function that gives the rank of a row's key."""
        return itemgetter(0) if self.is_natural else lambda row: self.rank(row[0])

    def partition_ids(self, cuts: Sequence[Any], keys: Sequence[Any]) -> Array:
        """Return each key's partition id, where each of the sorted ``cuts`` starts a partition."""
        ranks = list(map(self.rank, cuts))
        try:
            return np.fromiter(
                (bisect_right(ranks, self.rank(k)) for k in keys), np.int64, len(keys)
            )
        except TypeError as error:
            raise unorderable(error) from error


def sorted_rows(
    chunks: Iterable[Chunk], rank: Callable[[Row], Any], run_length: int
) -> Iterator[Row]:
    """Yield the rows in a stable order by ``rank``, holding about ``run_length`` at a time."""
    rows = chain.from_iterable(zip(*chunk, strict=True) for chunk in chunks)
    # A merge holds one batch of each run, and those together must not exceed a run.
    batch_rows = max(1, min(CHUNK_RECORDS, run_length // _MERGE_FAN))
    runs: list[SpillBuffer] = []
    try:
        while run := list(islice(rows, run_length)):
            run.sort(key=rank)
            if not runs and len(run) < run_length:
                yield from run
                return
            runs.append(_spilled(run, batch_rows))
            del run
        while len(runs) > _MERGE_FAN:
            groups = [runs[i : i + _MERGE_FAN] for i in range(0, len(runs), _MERGE_FAN)]
            runs = [_spilled(_merged(group, rank), batch_rows) for group in groups]
        yield from _merged(runs, rank)
    except TypeError as error:
        raise error if isinstance(error, DJoinError) else unorderable(error) from error


def ties(rows: Iterable[Row], rank: Callable[[Row], Any]) -> Iterator[Iterator[Row]]:
    """Yield sorted rows in groups of equal rank, and raise unless the ranks ascend.

    Keys with only a partial order, such as sets, sort with no error but into no order.
    """
    previous: list[Any] = []
    for current, tied in groupby(rows, rank):
        if previous and not previous[0] < current:
            raise unorderable("some are neither equal to, less nor greater than each other")
        previous = [current]
        yield tied


def _spilled(rows: Iterable[Row], batch_rows: int) -> SpillBuffer:
    """Write a sorted run to disk, in batches that can be read back one at a time."""
    rest = iter(rows)
    return SpillBuffer.of(
        ((batch,) for batch in iter(lambda: list(islice(rest, batch_rows)), [])), limit=0
    )


def _merged(runs: Sequence[SpillBuffer], rank: Callable[[Row], Any]) -> Iterator[Row]:
    streams = [(row for (batch,) in run for row in batch) for run in runs]
    return iter(heapq.merge(*streams, key=rank))


def sample_keys(partition: Iterable[Any], key: KeyOf) -> list[tuple[Any, int]]:
    """Return evenly spaced keys of a partition, each with how many records it stands for."""
    sample: list[Any] = []
    stride, seen = 1, 0
    for keys, _ in key.chunks(partition):
        sample += keys[-seen % stride :: stride]
        seen += len(keys)
        while len(sample) > 2 * _SAMPLES:
            sample, stride = sample[::2], 2 * stride
    return [(found, stride) for found in sample]


def quantile_keys(sample: list[tuple[Any, int]], order: Order, count: int) -> list[Any]:
    """Return distinct keys that cut the sample into up to ``count`` parts of about equal weight."""
    try:
        sample = sorted(sample, key=order.row_rank())
    except TypeError as error:
        raise unorderable(error) from error
    totals = list(accumulate(weight for _, weight in sample))
    # The lowest key is here only to be compared with: a cut at it would leave a partition empty.
    cuts = [key for key, _ in sample[:1]]
    for part in range(1, count if sample else 0):
        key = sample[bisect_right(totals, totals[-1] * part / count)][0]
        if key != () and as_key(key)[0] is not NULL and order.rank(cuts[-1]) < order.rank(key):
            cuts.append(key)
    return cuts[1:]
