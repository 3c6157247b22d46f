"""The result of matching two sides' keys, and its expansion into a join's output rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from djoin.kernels.columns.gather import RowSelection, gather_numbers
from djoin.kernels.compiled import LOOKAHEAD, Array, empty, loop, prefetch


@dataclass(frozen=True)
class Matches:
    """The build rows that each probe row matches.

    Probe row ``i`` matches the build rows ``order[start[i] : start[i] + count[i]]``, or none if
    ``start[i]`` is -1. This takes little room even if the join makes very many pairs.

    ``count`` is None if no probe row has more than one match. ``order`` is None if build rows with
    equal keys are already adjacent, so that ``start`` holds row numbers. ``build_length`` is the
    number of build rows.
    """

    start: Array
    count: Array | None
    order: Array | None
    build_length: int

    def probe_matched(self) -> Array:
        """Return a mask of the probe rows that have a match."""
        return self.start >= 0

    @cached_property
    def matched_count(self) -> int:
        """How many probe rows have a match."""
        return _count_matched(self.start)

    def build_matched(self) -> Array:
        """Return the matched bitmap: a mask of the build rows that some probe row matches."""
        matched = np.zeros(self.build_length, bool)
        _mark_matched(self.start, self.count, self.order, matched)
        return matched

    def build_bits(self) -> Array:
        """Return ``build_matched`` as ``np.packbits`` would."""
        if self.count is not None or self.order is not None:
            return np.packbits(self.build_matched())
        bits, first = np.zeros((self.build_length + 15) // 8, np.uint8), 16 * self.build_length
        _set_row_bits(self.start[:first], bits)
        # A small build side is often all matched by then.
        if first < len(self.start) and np.bitwise_count(bits[1:]).sum() < self.build_length:
            _set_row_bits(self.start[first:], bits)
        return bits[1:]

    def heaviest(self) -> tuple[int, int]:
        """Return a probe row of the key with the most pairs, and how many probe rows have it."""
        matched = np.flatnonzero(self.probe_matched())
        _, firsts, sizes = np.unique(self.start[matched], return_index=True, return_counts=True)
        most = np.argmax(sizes if self.count is None else sizes * self.count[matched[firsts]])
        return int(matched[firsts[most]]), int(sizes[most])

    def pairs(self, keep_unmatched: bool) -> tuple[RowSelection | None, RowSelection]:
        """Return the probe row and the build row of each output row, in probe order.

        With ``keep_unmatched``, a probe row that has no match appears once, with build row -1. None
        in place of the probe rows stands for all of them, once each, and so saves a gather.
        """
        if self.count is None:
            first_matches = RowSelection(self.start)
            if keep_unmatched or not first_matches.has_missing:
                return None, first_matches
            hits = np.flatnonzero(self.probe_matched())
            partners = gather_numbers(self.start, hits)
            return RowSelection.present(hits), RowSelection.present(partners)
        total = int(self.count.sum()) + (int((self.start < 0).sum()) if keep_unmatched else 0)
        probe_rows, build_rows = empty(total), empty(total)
        _expand_pairs(self.start, self.count, self.order, keep_unmatched, probe_rows, build_rows)
        return RowSelection(probe_rows), RowSelection(build_rows)

    def blocks(self, size: int) -> Iterator[tuple[Array, Array]]:
        """Give the probe rows and the build rows of all pairs in order, that many at a time."""
        if self.count is None:
            hits = np.flatnonzero(self.probe_matched())
            for first in range(0, len(hits), size):
                yield hits[first : first + size], self.start[hits[first : first + size]]
            return
        position, total = np.zeros(2, np.int64), int(self.count.sum())
        for first in range(0, total, size):
            probe_rows, build_rows = (empty(min(size, total - first)) for _ in range(2))
            _next_pairs(self.start, self.count, self.order, position, probe_rows, build_rows)
            yield probe_rows, build_rows

    def take(self, rows: Array) -> Self:
        """Return the matches of these probe rows, to make pairs from."""
        count = None if self.count is None else self.count[rows]
        return replace(self, start=self.start[rows], count=count)

    def build_witnesses(self) -> Array:
        """Return some build rows, among which every matched probe row has a partner."""
        starts = self.start[self.probe_matched()]
        return np.unique(starts if self.order is None else self.order[starts])

    def probe_witnesses(self) -> Array:
        """Return some probe rows, among which every matched build row has a partner."""
        partners = self._probe_of()
        return np.unique(partners[partners >= 0])

    def _probe_of(self) -> Array:
        partners = np.full(self.build_length, -1)
        for probe_rows, build_rows in self.blocks(2**20):
            partners[build_rows] = probe_rows
        return partners


@dataclass(frozen=True)
class ListedMatches(Matches):
    """Matches that don't go by equal keys alone, so that each probe row has a list of its own.

    A semi or anti join lists only one partner for each probe row. ``probe_of`` then has a probe row
    for each build row, or -1.
    """

    probe_of: Array | None = None

    @staticmethod
    def of(counts: Array, partners: Array, build_length: int) -> "ListedMatches":
        """Return the matches from each probe row's count, and their partners one after another."""
        if counts.max(initial=0) <= 1:
            found = np.full(len(counts), -1)
            found[counts > 0] = partners
            return ListedMatches(found, None, None, build_length)
        firsts = np.where(counts > 0, np.cumsum(counts) - counts, -1)
        return ListedMatches(firsts, counts, partners, build_length)

    def build_matched(self) -> Array:
        if self.probe_of is not None:
            return self.probe_of >= 0
        if self.order is None:
            return super().build_matched()
        matched = np.zeros(self.build_length, bool)
        matched[self.order] = True
        return matched

    def build_bits(self) -> Array:
        return np.packbits(self.build_matched())

    def _probe_of(self) -> Array:
        return super()._probe_of() if self.probe_of is None else self.probe_of


@loop
def _next_pairs(
    start: Array,
    count: Array,
    order: Array | None,
    position: Array,
    probe_rows: Array,
    build_rows: Array,
) -> None:
    """Fill a block of pairs, and advance ``position``: a probe row, and its pairs so far."""
    row, done, out = position[0], position[1], 0
    while out < len(probe_rows):
        if order is not None:
            prefetch(order, start[min(row + LOOKAHEAD, len(start) - 1)])
        length = min(count[row] - done, len(probe_rows) - out)
        for at in range(start[row] + done, start[row] + done + length):
            probe_rows[out] = row
            build_rows[out] = at if order is None else order[at]
            out += 1
        done += length
        if done == count[row]:
            row, done = row + 1, 0
    position[0], position[1] = row, done


@loop
def _count_matched(start: Array) -> int:
    count = 0
    for i in range(len(start)):
        count += start[i] >= 0
    return count


@loop
def _set_row_bits(rows: Array, bits: Array) -> None:
    """Set each row's bit. The first byte is for row -1, which so needs no branch."""
    for i in range(len(rows)):
        bits[np.uint64((rows[i] + 8) >> 3)] |= 128 >> (rows[i] & 7)


@loop
def _mark_matched(start: Array, count: Array | None, order: Array | None, matched: Array) -> None:
    """Fill the matched bitmap. Any two probe rows must match the same build rows or share none."""
    for i in range(len(start)):
        if start[i] < 0:
            continue
        length = 1 if count is None else count[i]
        for at in range(start[i], start[i] + length):
            row = at if order is None else order[at]
            if matched[row]:
                break  # An earlier probe row with this key marked all of these rows.
            matched[row] = True


@loop
def _expand_pairs(
    start: Array,
    count: Array,
    order: Array | None,
    keep_unmatched: bool,
    probe_rows: Array,
    build_rows: Array,
) -> None:
    """Fill ``probe_rows`` and ``build_rows`` with one entry for each output row."""
    out = 0
    for i in range(len(start)):
        if order is not None:
            prefetch(order, start[min(i + LOOKAHEAD, len(start) - 1)])
        if start[i] < 0 and keep_unmatched:
            probe_rows[out] = i
            build_rows[out] = -1
            out += 1
        for at in range(start[i], start[i] + count[i]):
            probe_rows[out] = i
            build_rows[out] = at if order is None else order[at]
            out += 1
