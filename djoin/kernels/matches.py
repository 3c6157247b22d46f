"""The result of matching two sides' keys, and its expansion into a join's output rows."""

from dataclasses import dataclass

import numpy as np

from djoin.kernels.columns.gather import RowSelection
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

    def build_matched(self) -> Array:
        """Return the matched bitmap: a mask of the build rows that some probe row matches."""
        matched = np.zeros(self.build_length, bool)
        _mark_matched(self.start, self.count, self.order, matched)
        return matched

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
            return RowSelection(hits), RowSelection(self.start[hits])
        total = int(self.count.sum()) + (int((self.start < 0).sum()) if keep_unmatched else 0)
        probe_rows, build_rows = empty(total), empty(total)
        _expand_pairs(self.start, self.count, self.order, keep_unmatched, probe_rows, build_rows)
        return RowSelection(probe_rows), RowSelection(build_rows)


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
