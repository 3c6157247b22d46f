"""Spilling by splitting again, for a task that has received more rows than it can hold.

This is the partitioning phase of a grace hash join, or of an external distribution sort. The task
splits its rows into parts that can each be worked on alone, writes those to disk, and then takes
one part at a time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from djoin.plan.resources import Resources
from djoin.runtime.memory import budget
from djoin.shuffle.exchange.shards import ReceivedShards
from djoin.shuffle.exchange.spill import SpillFile


def part_count(nbytes: float, planned: Resources) -> int | None:
    """Return how many parts to split so many bytes into, or None if this task can hold them."""
    resources = budget(planned)
    if nbytes <= resources.spill_above:
        return None
    return math.ceil(2 * nbytes / resources.target_bytes)


@contextmanager
def spilled_parts(pieces: Iterable[tuple[Any, int, Any]]) -> Iterator[dict[int, ReceivedShards]]:
    """Spill pieces, each given as a label, its part's number and its rows. Give the parts.

    A part loads its pieces one at a time, each with its label. A number that had none has an empty
    part. The file is removed when the block ends.
    """
    file = SpillFile()
    parts: dict[int, ReceivedShards] = defaultdict(lambda: ReceivedShards([]))
    try:
        for label, number, rows in pieces:
            parts[number].shards.append((label, file.spill(rows)))
        yield parts
    finally:
        file.remove()
