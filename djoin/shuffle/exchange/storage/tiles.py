"""The division of a storage exchange's small shards among the tasks that merge them.

A *tile* is a range of sources by a range of destinations, and holds what one task can merge at
once. It reads one range of each of its sources' files, and each of its destinations reads one range
of its own file. So those requests are fewest when a tile has as many sources as destinations.
"""

import math
from dataclasses import dataclass

import numpy as np

from djoin.kernels.compiled import Array


def cell_width(count: int) -> int:
    """Return the number of destinations at whose multiples a tile's range may start."""
    return math.ceil(math.sqrt(count) / 2)


@dataclass(frozen=True)
class Tiling:
    """Each source's ``groups``, and the ``width`` of each of the ``ranges`` of destinations.

    Tile ``i`` is group ``i // ranges`` by range ``i % ranges``.
    """

    groups: Array
    width: int
    ranges: int

    @property
    def count(self) -> int:
        return (int(self.groups[-1]) + 1) * self.ranges


def tiling(sizes: Array, count: int, most_bytes: int, fewest: int) -> Tiling:
    """Return tiles for sources with so many bytes to merge, which go to ``count`` destinations."""
    total, cell = int(sizes.sum()), cell_width(count)
    tiles = max(fewest, math.ceil(total / most_bytes))
    wanted = math.sqrt(tiles * count / max(1, int(np.count_nonzero(sizes))))
    width = cell * max(1, round(count / min(tiles, max(1, wanted)) / cell))
    width = count if wanted < 1.5 else width
    ranges = math.ceil(count / width)
    before = (sizes.cumsum() - sizes) / max(1, total + 1)
    return Tiling((before * math.ceil(tiles / ranges)).astype(np.int64), width, ranges)
