"""What a user sees of the work: counters, per-task metrics, progress and reports.

A *run* is all that is computed inside one ``djoin.track()`` block. Each task of a run writes its
counters and metrics into its own *task record*. When the task succeeds, its record is added to
the run's ``MetricsStore``, exactly once. Outside a run, tasks record nothing.

- ``metrics`` is what a task calls to write its record, and ``marks`` is a part of that.
- ``local`` collects the records on a local scheduler. On a cluster ``plugin`` does, in the
  scheduler's process, and ``remote`` is the client's end of it.
- ``store`` adds the records up into a ``summary``, and ``run`` gives that to the user as a ``Run``,
  with its ``state``. An ``outline`` is a pipeline's plan, which gets each step's rows and time.
- ``mode`` tells the planner what kind of run is being tracked.
- ``display/`` makes the pages, the text and the progress bars.
- ``diagnosis`` is the result of ``djoin.diagnose``, which is displayed in the same ways.
"""
