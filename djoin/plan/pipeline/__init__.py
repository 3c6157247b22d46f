"""The planner of a *pipeline*: a tree of joins, with the filters and assignments among them.

A pipeline is planned when it is computed, once its columns and filters are known. The steps are:

1. ``pushdown`` moves each filter down to the table that decides it.
2. ``transfer`` lets the keys of small and filtered tables filter the larger ones.
3. ``planner`` chooses each join's strategy, with ``join_order`` for the order of inner joins.
4. ``placement`` settles the shuffles' partitions, so that rows are shuffled once for each key.

Each step takes a tree of ``nodes`` and returns another. ``describe`` words the result.
"""
