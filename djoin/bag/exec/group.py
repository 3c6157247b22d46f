"""Gather records into groups by key, each of which may be larger than memory.

It needs every record of its keys, and keys that have an order. It sorts them with the external
sort, and spills a group that is longer than one sorted run. Groups come out in key order.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from djoin.bag.exec.keys import CHUNK_RECORDS, Chunk, KeyOf, null_flags
from djoin.bag.exec.sort import Order, Row, sorted_rows, ties
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.kernels.columns.values import NULL


class Values:
    """The records of a group that spilled. They can be iterated again, and pickle as a list."""

    def __init__(self) -> None:
        self._buffer = SpillBuffer(limit=0)

    def spill(self, records: list[Any]) -> None:
        for start in range(0, len(records), CHUNK_RECORDS):
            self._buffer.add((records[start : start + CHUNK_RECORDS],))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(batch for (batch,) in self._buffer)

    def __len__(self) -> int:
        return self._buffer.records

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Values) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class _Collector:
    """Collects one input's records of one key, and spills them once they exceed ``limit``."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.records: list[Any] = []
        self.spilled: Values | None = None

    def add(self, record: Any) -> None:
        self.records.append(record)
        if len(self.records) > self.limit:
            self.spilled = self.spilled or Values()
            self.spilled.spill(self.records)
            self.records = []

    def values(self) -> list[Any] | Values:
        if self.spilled is None:
            return self.records
        self.spilled.spill(self.records)
        return self.spilled


def with_one_null(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Yield the chunks with NULL for each key that is or holds a null, so they form one group."""
    for keys, records in chunks:
        nulls = null_flags(keys)
        yield (
            [NULL if null else k for k, null in zip(keys, nulls, strict=True)] if nulls else keys,
            records,
        )


@dataclass(frozen=True)
class GroupOrder:
    """How ``group`` or ``cogroup`` orders its groups and their records."""

    order: Order  # Of the groups' keys.
    sort_by: KeyOf | None  # Orders the records within a group.
    single: bool  # There is one input, so a group has its values and not a tuple of them.

    def groups(self, run_length: int, *inputs: Iterable[Chunk]) -> Iterator[tuple[Any, Any]]:
        """Yield each key with its records from each input. The null key comes out as None."""
        rows = sorted_rows(self._tagged(inputs), self._rank, run_length)
        # ``compare`` may tie keys that aren't equal. They are adjacent, and a dict separates them.
        for tied in ties(rows, self.order.row_rank()):
            by_key: dict[Any, list[_Collector]] = {}
            for key, (position, _, record) in tied:
                if key not in by_key:
                    by_key[key] = [_Collector(run_length) for _ in inputs]
                by_key[key][position].add(record)
            for key, collectors in by_key.items():
                values = tuple(collector.values() for collector in collectors)
                yield None if key is NULL else key, values[0] if self.single else values

    def _tagged(self, inputs: Sequence[Iterable[Chunk]]) -> Iterator[Chunk]:
        """Yield all inputs' chunks, with each record as ``(input position, sort key, record)``."""
        for position, chunks in enumerate(inputs):
            for keys, records in chunks:
                sort_keys = self.sort_by.keys(records) if self.sort_by else [None] * len(records)
                yield keys, [(position, *pair) for pair in zip(sort_keys, records, strict=True)]

    def _rank(self, row: Row) -> Any:
        rank = self.order.rank(row[0])
        return (rank, row[1][1]) if self.sort_by else rank
