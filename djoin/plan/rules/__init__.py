"""The rules of the optimiser. Each takes a logical plan, and returns one that gives the same rows.

A rule's second argument says whether it may change which rows each join sees. Inside a plain
``track()`` it may not, so that the counters describe the joins as they were written.
"""

from djoin.plan.logical import LogicalNode
from djoin.plan.rules.join_order import reorder_joins
from djoin.plan.rules.partition_pruning import prune_partitions
from djoin.plan.rules.predicate_pushdown import push_down_predicates
from djoin.plan.rules.predicate_transfer import transfer_predicates
from djoin.plan.rules.promises import release_promises

RULES = (
    push_down_predicates,
    prune_partitions,
    transfer_predicates,
    release_promises,
    reorder_joins,
    release_promises,  # A join that was reordered no longer relies on its inputs' layouts.
)


def optimized(plan: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan after every rule, in turn."""
    for rule in RULES:
        plan = rule(plan, reorder)
    return plan
