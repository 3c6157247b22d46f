"""The partitioning of a shuffle by time: ranges of rows, ordered by group hash and then by time.

A rare group lies within one partition. A hot one is cut by time into several. If one time is hot
too, several boundaries are equal, and the partitions between them can share its rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from djoin.kernels.compiled import Array


@dataclass(frozen=True)
class TimeSample:
    """The group hashes and times of sampled rows, and how many rows each stands for."""

    hashes: Array
    times: Array
    weights: Array

    @staticmethod
    def concat(parts: Sequence["TimeSample"]) -> "TimeSample":
        columns = zip(*((p.hashes, p.times, p.weights) for p in parts), strict=True)
        return TimeSample(*map(np.concatenate, columns))

    def quantiles(self, count: int) -> "TimeSample":
        """Return ``count`` of the rows in order, each starting an equal share of the weight."""
        if not len(self.hashes):
            return self
        order = np.argsort(self.weights, kind="stable")  # So that the sums round alike on a rerun.
        order = order[np.argsort(self.times[order], kind="stable")]
        order = order[np.argsort(self.hashes[order], kind="stable")]
        passed = np.cumsum(self.weights[order])
        rows = order[np.searchsorted(passed, passed[-1] * np.arange(count) / count, "right")]
        return TimeSample(self.hashes[rows], self.times[rows], np.full(count, passed[-1] / count))


@dataclass(frozen=True)
class Boundaries:
    """The group hash and time at which each of ``count`` partitions but the first starts."""

    count: int
    hashes: Array
    times: Array

    def group_partitions(self, hashes: Array) -> tuple[Array, Array]:
        """Return the first and the last partition of each row's group."""
        return np.searchsorted(self.hashes, hashes), np.searchsorted(self.hashes, hashes, "right")

    def cut_groups(self, hashes: Array, firsts: Array) -> Iterator[tuple[Array, range]]:
        """For each group hash that boundaries cut, give its rows and those boundaries' numbers."""
        rows = np.flatnonzero(np.append(self.hashes, -1)[firsts] == hashes)
        rows = rows[np.argsort(firsts[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(np.diff(firsts[rows])) + 1) if len(rows) else ():
            yield own, range(firsts[own[0]], np.searchsorted(self.hashes, hashes[own[0]], "right"))

    def partition_ids(self, hashes: Array, times: Array, turns: Array | None = None) -> Array:
        """Return each row's partition. With ``turns``, those of a hot time go by those numbers."""
        firsts = np.searchsorted(self.hashes, hashes)
        ids = firsts.copy()
        for rows, cuts in self.cut_groups(hashes, firsts):
            own = self.times[cuts.start : cuts.stop]
            passed = np.searchsorted(own, times[rows], "right")
            if turns is not None and (own[1:] == own[:-1]).any():
                passed -= turns[rows] % np.maximum(1, passed - np.searchsorted(own, times[rows]))
            ids[rows] += passed
        return ids

    def ids_when_moved(
        self, hashes: Array, times: Array, moved: Sequence[tuple[Array, bool]]
    ) -> Array:
        """Return a line of each row's partition for each of some other times of the boundaries.

        Those come with whether a row at such a time still lies before the boundary.
        """
        firsts = np.searchsorted(self.hashes, hashes).astype(np.int32)
        ids = np.tile(firsts, (len(moved), 1))
        for rows, cuts in self.cut_groups(hashes, firsts):
            own = times[rows]
            for line, (others, is_before) in zip(ids, moved, strict=True):
                passed = others[cuts.start : cuts.stop].searchsorted(
                    own, "left" if is_before else "right"
                )
                line[rows] = cuts.start + passed
        return ids
