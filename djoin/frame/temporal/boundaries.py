"""Ranges of (group hash, time). A rare group lies within one, and a hot one is cut by time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from djoin.kernels.compiled import Array


@dataclass(frozen=True)
class Points:
    """Rows of a sample, and how many rows each stands for."""

    hashes: Array
    times: Array
    weights: Array

    @staticmethod
    def concat(parts: Sequence["Points"]) -> "Points":
        columns = zip(*((p.hashes, p.times, p.weights) for p in parts), strict=True)
        return Points(*map(np.concatenate, columns))

    def quantiles(self, count: int) -> "Points":
        """``count`` points in order, each of which starts an equal share of the weight."""
        if not len(self.hashes):
            return self
        order = np.argsort(self.times, kind="stable")
        order = order[np.argsort(self.hashes[order], kind="stable")]
        passed = np.cumsum(self.weights[order])
        rows = order[np.searchsorted(passed, passed[-1] * np.arange(count) / count, "right")]
        return Points(self.hashes[rows], self.times[rows], np.full(count, passed[-1] / count))


@dataclass(frozen=True)
class Cuts:
    """Range ``i`` holds the points from cut ``i - 1`` up to, but not including, cut ``i``."""

    count: int
    hashes: Array
    times: Array

    def spans(self, hashes: Array) -> tuple[Array, Array]:
        """The first and last range of each row's group."""
        return np.searchsorted(self.hashes, hashes), np.searchsorted(self.hashes, hashes, "right")

    def cut_groups(self, hashes: Array, firsts: Array) -> Iterator[tuple[Array, range]]:
        """For each hash that has cuts: its rows, and those cuts."""
        rows = np.flatnonzero(np.append(self.hashes, -1)[firsts] == hashes)
        rows = rows[np.argsort(firsts[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(np.diff(firsts[rows])) + 1) if len(rows) else ():
            yield own, range(firsts[own[0]], np.searchsorted(self.hashes, hashes[own[0]], "right"))

    def place(self, hashes: Array, times: Array) -> Array:
        firsts = np.searchsorted(self.hashes, hashes)
        places = firsts.copy()
        for rows, cuts in self.cut_groups(hashes, firsts):
            places[rows] += np.searchsorted(
                self.times[cuts.start : cuts.stop], times[rows], "right"
            )
        return places
