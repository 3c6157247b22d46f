"""The tasks of a planned pipeline.

A task is a *source*, some *steps* and a *sink*. The source is a partition of a table, or of a join
that needs tasks of its own, such as a shuffle. The steps are filters, assignments and the probes of
broadcast joins. They pass on ``rows``, which are row numbers, and copy no column that they don't
read. The sink gathers the columns that it needs, once.

- ``lowering`` turns the planner's tree into tasks, with ``tables`` for its leaves.
- ``steps``, ``probe`` and ``key_filters`` have the steps.
- ``sinks`` gives a batch, and ``aggregate`` a partial aggregate.
"""
