"""djoin's Dask expressions, and what it can learn from a user's expression without running it.

- The expressions: ``scan``, ``join``, ``repartition``, ``split_buckets`` and ``key_pass``.
  ``batches`` lets their partitions stay Arrow.
- Looking at an input: ``inputs``, ``origins``, ``key_types``, ``time_types``, ``row_expressions``,
  ``exact_comparisons``, ``sizes``, ``lineage`` and ``statistics``.
- From there to a join's expression: ``planning``.
"""
