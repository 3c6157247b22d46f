"""Which rows of a broadcast's build side found a partner, over all of the tasks that probe it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from djoin.kernels.compiled import Array
from djoin.kernels.matches import Matches


@dataclass(frozen=True)
class MatchedBitmap:
    """One bit for each of ``length`` build rows, set if it found a partner.

    The bits go by row number. A build side that is computed again may number its rows otherwise,
    so they come with the checksum of the keys' order. None means that the parts disagreed.
    """

    bits: Array
    length: int
    checksum: int | None

    @staticmethod
    def of(matches: Matches, checksum: int) -> "MatchedBitmap":
        return MatchedBitmap(matches.build_bits(), matches.build_length, checksum)

    @staticmethod
    def union(parts: Sequence["MatchedBitmap"]) -> "MatchedBitmap":
        first = parts[0]
        if any((other.length, other.checksum) != (first.length, first.checksum) for other in parts):
            return MatchedBitmap(first.bits, first.length, None)
        bits = np.bitwise_or.reduce([part.bits for part in parts])
        return MatchedBitmap(bits, first.length, first.checksum)

    def mask(self) -> Array:
        return np.unpackbits(self.bits, count=self.length).view(bool)
