"""From the partners of each probing row to the row numbers of a join's output."""

from dataclasses import dataclass

import numpy as np

from djoin.kernels.columns.gather import Rows
from djoin.kernels.compiled import LOOKAHEAD, Array, empty, loop, prefetch


@dataclass(frozen=True)
class Matches:
    """Probing row ``i`` meets the held rows ``order[start[i] : start[i] + count[i]]``.

    ``start`` is -1 for no partner. ``count`` is None if no row has more than one, and
    ``order`` is None if equal held keys already lie together.
    """

    start: Array
    count: Array | None
    order: Array | None
    build_length: int

    def probe_matched(self) -> Array:
        return self.start >= 0

    def build_matched(self) -> Array:
        marks = np.zeros(self.build_length, bool)
        _mark(self.start, self.count, self.order, marks)
        return marks

    def heaviest(self) -> tuple[int, int]:
        """A probing row of the key that makes the most pairs, and how many rows have that key."""
        matched = np.flatnonzero(self.probe_matched())
        _, firsts, sizes = np.unique(self.start[matched], return_index=True, return_counts=True)
        most = np.argmax(sizes if self.count is None else sizes * self.count[matched[firsts]])
        return int(matched[firsts[most]]), int(sizes[most])

    def pairs(self, keep_unmatched: bool) -> tuple[Rows | None, Rows]:
        """Probing and held row numbers, in probing order. None is every probing row, once."""
        if self.count is None:
            held = Rows(self.start)
            if keep_unmatched or not held.has_missing:
                return None, held
            hits = np.flatnonzero(self.probe_matched())
            return Rows(hits), Rows(self.start[hits])
        total = int(self.count.sum()) + (int((self.start < 0).sum()) if keep_unmatched else 0)
        probing, partners = empty(total), empty(total)
        _expand(self.start, self.count, self.order, keep_unmatched, probing, partners)
        return Rows(probing), Rows(partners)


@loop
def _mark(start: Array, count: Array | None, order: Array | None, marks: Array) -> None:
    for i in range(len(start)):
        if start[i] < 0:
            continue
        length = 1 if count is None else count[i]
        for at in range(start[i], start[i] + length):
            row = at if order is None else order[at]
            if marks[row]:
                break  # An earlier row with this key marked the whole group.
            marks[row] = True


@loop
def _expand(
    start: Array,
    count: Array,
    order: Array | None,
    keep_unmatched: bool,
    probing: Array,
    partners: Array,
) -> None:
    out = 0
    for i in range(len(start)):
        if order is not None:
            prefetch(order, start[min(i + LOOKAHEAD, len(start) - 1)])
        if start[i] < 0 and keep_unmatched:
            probing[out] = i
            partners[out] = -1
            out += 1
        for at in range(start[i], start[i] + count[i]):
            probing[out] = i
            partners[out] = at if order is None else order[at]
            out += 1
