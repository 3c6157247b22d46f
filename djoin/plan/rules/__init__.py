"""The rules of the optimiser. Each takes a logical plan, and returns one that gives the same rows.

A rule's second argument says whether it may change which rows each join sees. Inside a plain
``track()`` it may not, so that the counters describe the joins as they were written.
"""

from djoin.plan.logical import CommonTable, Definition, LogicalNode, tables_of
from djoin.plan.rules.aggregate_pushdown import push_down_aggregates
from djoin.plan.rules.common_tables import plan_for_readers
from djoin.plan.rules.join_conditions import push_down_conditions
from djoin.plan.rules.join_order import reorder_joins
from djoin.plan.rules.null_keys import simplify_null_keys
from djoin.plan.rules.partition_pruning import prune_partitions
from djoin.plan.rules.predicate_pushdown import push_down_predicates
from djoin.plan.rules.predicate_transfer import transfer_predicates
from djoin.plan.rules.promises import release_promises
from djoin.plan.rules.top_n import fuse_top_n
from djoin.plan.rules.unused_steps import remove_unused_steps
from djoin.plan.rules.window_ranges import prune_by_windows

RULES = (
    remove_unused_steps,
    simplify_null_keys,
    push_down_conditions,
    push_down_predicates,
    fuse_top_n,
    prune_partitions,
    transfer_predicates,
    prune_by_windows,
    release_promises,
    reorder_joins,
    release_promises,  # A join that was reordered no longer relies on its inputs' layouts.
    push_down_aggregates,
)


def optimized(plan: LogicalNode, reorder: bool) -> LogicalNode:
    """Return the plan after every rule, in turn."""
    for rule in RULES:
        plan = rule(plan, reorder)
    return plan


def optimized_definitions(plan: LogicalNode, reorder: bool) -> dict[Definition, LogicalNode]:
    """Return the plan of each common table of an optimised plan, each before those it reads."""
    done: dict[Definition, LogicalNode] = {}
    waiting = _definitions_in(plan)
    while waiting:
        waiting.remove(last := max(waiting, key=lambda definition: definition.number))
        done[last] = optimized(plan_for_readers(last, [plan, *done.values()], reorder), reorder)
        waiting |= _definitions_in(done[last])
    return done


def _definitions_in(plan: LogicalNode) -> set[Definition]:
    return {table.definition for table in tables_of(plan) if isinstance(table, CommonTable)}
