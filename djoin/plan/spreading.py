"""How many partitions an aggregate and a sort get. An estimate sets that, and a task may spill."""

import math
from typing import NamedTuple

from djoin.plan.estimates import Estimate
from djoin.plan.resources import Resources
from djoin.plan.spec import Level
from djoin.plan.statistics import InputStats

_FEW_ROWS = 2**16  # So many are done sooner in one task than they are spread.
_SOURCES_PER_PARTITION = 8  # For groups of which nothing is known.


class Spread(NamedTuple):
    """The partitions of a final aggregate, and the size of the partial aggregates together."""

    partitions: int
    partials: InputStats


def spread_of_groups(
    groups: Estimate | None, rows: Estimate | None, sources: int, resources: Resources
) -> Spread | None:
    """Return how to exchange the groups of so many partitions, or None if they are surely few."""
    if groups is None or rows is None:
        return Spread(math.ceil(sources / _SOURCES_PER_PARTITION), InputStats(sources))
    width = groups.row_bytes(groups.columns)
    if groups.max_rows <= _FEW_ROWS and groups.max_rows * width <= resources.target_bytes:
        return None
    partial_rows = min(rows.rows, groups.rows * sources)
    nbytes = round(partial_rows * width)
    # Distinct counts are rough, so a partition must still fit if each row is its own group.
    most_bytes = min(groups.max_rows, rows.unfiltered_rows) * width
    count = max(
        # Narrow states take more room to merge. A join's estimate may be far too high, though.
        min(2 * sources, math.ceil(2 * nbytes / resources.target_bytes)),
        min(sources, math.ceil(8 * most_bytes / resources.task_limit)),
        min(resources.threads, int(partial_rows // (4 * _FEW_ROWS))),
        1,
    )
    if count > resources.threads:
        count += -count % resources.threads  # So that no thread idles in the last round.
    return Spread(count, InputStats(sources, nbytes, filtered=True))


def partitions_of_groups(groups: Estimate, usual: int, resources: Resources) -> int:
    """Return how many partitions to promise for some groups: one, unless a task can't hold them.

    Code may count on Dask's ``usual`` number, and estimates of combined keys are often far too
    high. So only as many groups as the keys' own tables have rows can call for more.
    """

    def needed(rows: float) -> int:
        nbytes = rows * groups.row_bytes(groups.columns)
        return 1 if nbytes <= resources.task_limit else math.ceil(nbytes / resources.target_bytes)

    keys = (stats for field, stats in groups.columns.items() if isinstance(field, Level))
    credible = min(groups.rows, max((stats.table_rows for stats in keys), default=0))
    return max(needed(credible), min(usual, needed(groups.rows)))


def partitions_of_sort(
    rows: Estimate | None, promised: int, sources: int, resources: Resources
) -> int:
    """Return a sort's number of partitions, given how many its input has.

    If several were promised, it is the same whichever columns are read.
    """
    if rows is not None and rows.max_rows <= _FEW_ROWS:
        return 1
    is_small = rows is not None and rows.rows <= 4 * _FEW_ROWS and sources <= resources.threads
    return promised if promised > 1 or is_small else sources
