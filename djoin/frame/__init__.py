"""Joins, sorts and writes of Dask DataFrames.

The modules here turn a public function's checked arguments into a lazy frame. They use the
folders, each of which imports only those below it:

- ``writing``: the graphs that write to a table, and change one.
- ``diagnose``: the graph that says why rows don't match.
- ``optimizer``: the pass that finds an expression's pipelines, and plans each as one.
- ``condition``: a join's condition, from text or a function to a test of pairs.
- ``expr``: djoin's Dask expressions, and what it can learn from a user's.
- ``pipeline``: the tasks of a planned pipeline.
- ``temporal``: what the joins by time do differently.
- ``strategies``: the tasks of each join strategy.
- ``exec``: what runs inside those tasks.
- ``schema``: the keys, labels and dtypes of inputs and results.
"""

from djoin.compat.cached_properties import unlock_cached_properties
from djoin.compat.decimals import register_example_decimals
from djoin.compat.optimizer import before_optimizing
from djoin.frame.optimizer.rewrite import plan_pipelines

# Here, since any process that has one of djoin's expressions has imported this package.
before_optimizing(plan_pipelines)
unlock_cached_properties()
register_example_decimals()
