"""How many partitions an aggregate and a sort get. An estimate sets that, and a task may spill."""

import math
from typing import NamedTuple

from djoin.plan.estimates import Estimate
from djoin.plan.resources import Resources
from djoin.plan.statistics import InputStats

_FEW_ROWS = 2**16  # So many are done sooner in one task than they are spread.
_TYPICAL_ROW_BYTES = 64


class Spread(NamedTuple):
    """The partitions of a final aggregate, and the size of the partial aggregates together."""

    partitions: int
    partials: InputStats


def spread_of_groups(
    groups: Estimate | None, rows: Estimate | None, sources: int, resources: Resources
) -> Spread | None:
    """Return how to exchange the groups of so many partitions, or None if they are surely few."""
    if groups is None or rows is None:
        return Spread(sources, InputStats(sources))
    if groups.max_rows <= _FEW_ROWS:
        return None
    partial_rows = min(rows.rows, groups.rows * sources)
    nbytes = round(partial_rows * groups.row_bytes(groups.columns))
    # A task needs more memory for each byte of narrow states than a join does for its rows.
    count = math.ceil(2 * nbytes / resources.target_bytes)
    count = max(count, min(resources.threads, int(partial_rows // (4 * _FEW_ROWS))), 1)
    if count > resources.threads:
        count += -count % resources.threads  # So that no thread idles in the last round.
    return Spread(count, InputStats(sources, nbytes, filtered=True))


def partitions_of_groups(groups: Estimate, resources: Resources) -> int:
    """Return how many partitions to promise for some groups: one, unless a task can't hold them."""
    nbytes = groups.rows * groups.row_bytes(groups.columns)
    return 1 if nbytes <= resources.task_limit else math.ceil(nbytes / resources.target_bytes)


def partitions_of_sort(rows: Estimate | None, promised: int, resources: Resources) -> int:
    """Return a sort's number of partitions. It is the same whichever columns are read."""
    if rows is None:
        return promised
    if rows.max_rows <= _FEW_ROWS:
        return 1
    nbytes = rows.rows * _TYPICAL_ROW_BYTES
    return promised if promised > 1 else max(1, math.ceil(nbytes / resources.target_bytes))
