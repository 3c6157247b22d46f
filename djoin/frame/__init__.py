"""Joins, sorts and writes of Dask DataFrames.

The modules here turn a public function's checked arguments into a lazy frame. They use the
folders, each of which imports only those below it:

- ``diagnose``: the graph that says why rows don't match.
- ``expr``: Dask expressions, what the optimiser may do with them, and their lowering to tasks.
- ``temporal``: what the joins by time do differently.
- ``strategies``: the tasks of each join strategy.
- ``exec``: what runs inside those tasks.
- ``schema``: the keys, labels and dtypes of inputs and results.
"""
