"""The count of a broadcast side's matched rows, from bitmaps that come in the tasks' records.

That takes no extra task. But each bitmap passes through the scheduler, so a large join unites them
in tasks instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

MOST_RECORDED_BYTES = 64 * 2**20  # Of all of one join's bitmaps.


class Marks(NamedTuple):
    """The build rows that one of ``partitions`` probe tasks matched, as a bit for each row.

    The checksum is of the build rows' order, which a rerun may change.
    """

    side: str
    length: int
    checksum: int
    partitions: int
    partition: int
    bits: bytes


@dataclass
class MarkedRows:
    """The union of one join's marks so far."""

    _first: Marks | None = None
    _bits: Any = None
    _seen: set[int] = field(default_factory=set)

    def add(self, task: Sequence[Marks]) -> dict[str, int]:
        """Add one task's marks. Return the side's counters if it was the last, and else none."""
        first = self._first = self._first or task[0]
        for marks in task:
            if (marks.length, marks.checksum) != (first.length, first.checksum):
                return {}  # Its partition is never seen, so the counters stay absent.
            bits = np.frombuffer(marks.bits, np.uint8)
            self._bits = bits if self._bits is None else self._bits | bits
        self._seen.add(task[0].partition)
        if len(self._seen) < first.partitions:
            return {}
        matched = int(np.bitwise_count(self._bits).sum())
        self._first, self._bits, self._seen = None, None, set()
        return {f"{first.side}_matched": matched, f"{first.side}_unmatched": first.length - matched}
