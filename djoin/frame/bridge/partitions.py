"""The number of partitions that Dask reports for a sort or a ``groupby`` in a query of djoin's.

Dask would sample a sort for it. For a ``groupby`` it would report one, and then make more.
"""

from djoin.compat import operations
from djoin.compat.expr import Expr, identity_of
from djoin.compat.optimizer import inputs_first
from djoin.frame.bridge.recognition import Recognized, open_inputs
from djoin.frame.expr.sizes import estimate
from djoin.plan.spreading import partitions_of_groups
from djoin.runtime.resources import current_resources


def planned_partitions(step: Expr) -> int | None:
    """Return a step's number of partitions, or None if Dask's own answer holds."""
    if operations.may_split(step):
        usual, groups = operations.partitions_by_dask(step), estimate(step)
        if groups is None or operations.groupby_of(step) is None:
            return usual
        return partitions_of_groups(groups, usual, current_resources())
    if operations.sort_of(step) is None or (count := operations.partitions_as_written(step)) == 1:
        return None
    is_planned = identity_of(step) in Recognized(inputs_first(step, open_inputs)).relations
    return count if is_planned else None
