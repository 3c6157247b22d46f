"""Gather a sorted stream into groups, each of which may be larger than memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from djoin.bag.exec.keys import CHUNK_RECORDS, Chunk, KeyOf, null_flags
from djoin.bag.exec.sort import Order, Row, sorted_rows, ties
from djoin.bag.exec.spill_buffer import SpillBuffer
from djoin.kernels.columns.values import NULL


class Values:
    """A large group's records, on disk. They can be read many times, and pickle as a list."""

    def __init__(self) -> None:
        self._spool = SpillBuffer(limit=0)

    def spill(self, records: list[Any]) -> None:
        for start in range(0, len(records), CHUNK_RECORDS):
            self._spool.add((records[start : start + CHUNK_RECORDS],))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(batch for (batch,) in self._spool)

    def __len__(self) -> int:
        return self._spool.records

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Values) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class _Collector:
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
    """All null keys form one group, also composite ones."""
    for keys, records in chunks:
        nulls = null_flags(keys)
        yield (
            [NULL if null else k for k, null in zip(keys, nulls, strict=True)] if nulls else keys,
            records,
        )


@dataclass(frozen=True)
class Grouping:
    order: Order
    sort_by: KeyOf | None
    single: bool  # One input, whose values stand in no tuple.

    def groups(self, run_length: int, *inputs: Iterable[Chunk]) -> Iterator[tuple[Any, Any]]:
        rows = sorted_rows(self._tagged(inputs), self._rank, run_length)
        # ``compare`` may tie keys that aren't equal. They lie together, and a dict parts them.
        for tied in ties(rows, self.order.row_rank()):
            found: dict[Any, list[_Collector]] = {}
            for key, (number, _, record) in tied:
                if key not in found:
                    found[key] = [_Collector(run_length) for _ in inputs]
                found[key][number].add(record)
            for key, collectors in found.items():
                values = tuple(collector.values() for collector in collectors)
                yield None if key is NULL else key, values[0] if self.single else values

    def _tagged(self, inputs: Sequence[Iterable[Chunk]]) -> Iterator[Chunk]:
        for number, chunks in enumerate(inputs):
            for keys, records in chunks:
                seconds = self.sort_by.keys(records) if self.sort_by else [None] * len(records)
                yield keys, [(number, *pair) for pair in zip(seconds, records, strict=True)]

    def _rank(self, row: Row) -> Any:
        rank = self.order.rank(row[0])
        return (rank, row[1][1]) if self.sort_by else rank
