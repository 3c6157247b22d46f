"""djoin's Dask expressions, and what it can learn from a user's expression without running it.

- The expressions: ``scan``, and the ``calls``, which are ``join``, ``repartition`` and ``sink``.
- Looking at an input: ``inputs``, ``origins``, ``key_types``, ``time_types``, ``sizes``,
  ``lineage`` and ``statistics``.
- From there to a join's expression: ``planning``.
"""
