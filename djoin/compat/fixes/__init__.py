"""Corrections to Dask DataFrames. Importing them changes nothing: ``compat.patches`` installs them.

A function that replaces one of Dask's takes Dask's own as its first argument.

- ``scope``: which expressions are djoin's, and the hook through which it plans them.
- ``rules``: limits on the optimiser's rewrite rules.
- ``sorts``, ``persist``, ``decimals``, ``partitions``: corrections to each of those.
- ``inputs``: the fusion of an input of many partitions into the tasks that read it.
- ``meta``: corrections to dtypes, which djoin's own pass applies with no patch.
"""
