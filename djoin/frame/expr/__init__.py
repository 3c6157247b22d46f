"""djoin's Dask expressions, and what it can learn from a user's expression without running it.

- The expressions: ``scan``, ``join``, ``repartition``, ``split_buckets`` and ``key_pass``.
- Looking at an input: ``inputs``, ``key_types``, ``time_types``, ``sizes``, ``lineage`` and
  ``statistics``.
- From there to tasks: ``planning`` at the call, and ``lowering`` at the compute.
"""
