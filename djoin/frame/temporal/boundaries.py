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
    ) -> tuple[Array, Array, Array]:
        """Place rows as if the boundaries lay at other times, for each of some such times.

        Those come with whether a row at that very time still lies before the boundary. Return each
        group's first partition, the rows of the groups that are cut, and lines of their partitions.
        """
        firsts = np.searchsorted(self.hashes, hashes)
        numbers, ids = [np.arange(0)], [np.empty((len(moved), 0), np.int32)]
        for rows, cuts in self.cut_groups(hashes, firsts):
            own, span = times[rows], slice(cuts.start, cuts.stop)
            lines = [x[span].searchsorted(own, "left" if y else "right") for x, y in moved]
            numbers.append(rows)
            ids.append(cuts.start + np.array(lines, np.int32))
        return firsts, np.concatenate(numbers), np.concatenate(ids, axis=1)
