"""What a user sees of the work: counters, per-task metrics, progress and reports.

A *run* is all that is computed inside one ``djoin.track()`` block. On a cluster, a compute outside
any block is an *observed* run of its own. Each task of a run writes its counters and metrics into
its own *task record*. When the task succeeds, its record is added to the run's ``MetricsStore``,
exactly once. Outside a run, tasks record nothing.

- ``metrics`` is what a task calls to write its record, and ``marks`` is a part of that.
- ``local`` collects the records on a local scheduler, and ``cluster/`` does on a cluster.
- ``store`` adds the records up, with each ``compute`` apart, into a ``summary``. ``run`` gives that
  to the user as a ``Run``, with its ``state``.
- An ``outline`` is a graph's plan. ``tree`` puts a compute's outlines and Dask's steps together,
  with each step's rows and time.
- ``mode`` tells the planner what kind of run is being tracked.
- ``display/`` makes the pages, the text and the progress bars.
- ``diagnosis`` is the result of ``djoin.diagnose``, which is displayed in the same ways.
"""
