"""Pruning by time: a window join's right side skips the files that no window reaches.

The range of the left side's times is found as the join runs, and widened by the windows.

::

    Join the last 7 days         Join the last 7 days
      Scan labels          ->      Scan labels
      Scan events                  Scan events: from 7 days before the first label to the last
"""

import math
from dataclasses import replace
from fractions import Fraction

import pandas as pd

from djoin.plan.logical import (
    KeyTransfer,
    LogicalNode,
    Scan,
    Table,
    joins_of,
    tables_of,
    with_tables,
)
from djoin.plan.rules.predicate_transfer import equal_columns, stored_rows, transfer_domain
from djoin.plan.spec import LEFT, RIGHT, Window

_SECOND = pd.Timedelta(1, "s")


def prune_by_windows(plan: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan with a ``time_range`` for each scan that is larger than its left side."""
    ranges: dict[Table, Table] = {}
    for join in joins_of(plan):
        if not isinstance(join.spec.match, Window):
            continue
        table_of = {column: table for table in tables_of(join) for column in table.fields}
        offsets = [offset for pair in join.spec.match.offsets for offset in pair]
        low, high = min(offsets), max(offsets)
        if isinstance(low, Fraction):  # Whole numbers add to floats and to decimals.
            low, high = math.floor(low), math.ceil(high)
        margin = _SECOND if isinstance(low, pd.Timedelta) else 1  # For rounding, as they are added.
        sources = equal_columns(join.inputs[LEFT], join.keys[LEFT][0], filterable=False)
        targets = equal_columns(join.inputs[RIGHT], join.keys[RIGHT][0], filterable=True)
        if not sources:  # The time is computed.
            continue
        source = min(sorted(sources), key=lambda x: stored_rows(table_of[x]))
        for target in sorted(targets):
            scan, domain = table_of[target], transfer_domain(source, target)
            is_larger = stored_rows(table_of[source]) < stored_rows(scan)
            if isinstance(scan, Scan) and domain and is_larger:
                found = KeyTransfer(target, source, domain, widening=(low - margin, high + margin))
                ranges[scan] = replace(scan, time_range=found)
    return with_tables(plan, lambda table: ranges.get(table, table)) if ranges else plan
