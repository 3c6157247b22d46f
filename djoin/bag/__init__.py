"""Joins, sorts and groupings of ``dask.bag`` bags, whose records are any picklable objects.

Records stream through tasks in *chunks*: a list of keys, beside the list of their records.

- ``join``: plans a join, and has a strategy build its graph.
- ``repartition``: builds the graphs of ``partition``, ``sort``, ``group`` and ``cogroup``.
- ``inputs``: pairs each input bag with its key, and makes a bag of an operation's tasks.
- ``lineage``: keeps a bag's layouts and plan for as long as the bag lives.
- ``streaming``: fuses an input's steps into the task that reads it.
- ``strategies/``: the graph of each join strategy.
- ``exec/``: what runs inside a task.
"""
