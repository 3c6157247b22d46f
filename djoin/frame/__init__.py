"""Joins, sorts and writes of Dask DataFrames.

``equi_join``, ``temporal_join``, ``window_join``, ``diff`` and ``repartition`` turn a public
function's checked arguments into a lazy frame. They use the folders, each of which imports only
those below it:

- ``accelerate``: Dask's own merges and Parquet reads, as djoin's joins and scans.
- ``writing``: the graphs that write to a table, and change one.
- ``diagnose``: the graph that says why rows don't match.
- ``bridge``: the pass that finds the pipelines in Dask's expression, and has each planned as one.
- ``condition``: a join's condition, from text or a function to a test of pairs.
- ``physical_planner``, which is one module: from a logical plan to its operators.
- ``expr``: djoin's Dask expressions, and what it can learn from a user's.
- ``scalar``: from Dask's row-wise steps to scalar expressions.
- ``operators``: the nodes of a physical plan, which make the tasks.
- ``window``: what a window join does differently from other joins by time.
- ``temporal``: what the joins by time do differently.
- ``strategies``: what the tasks of a shuffle, a merge and an aligned join do.
- ``exec``: what runs inside the tasks of several operators.
- ``schema``: the keys, labels and dtypes of inputs and results.
"""

from djoin.compat import patches
from djoin.frame.bridge.partitions import planned_partitions
from djoin.frame.bridge.rewrite import plan_pipelines
from djoin.kernels.exact.decimals import with_exact_decimals
from djoin.observe.metrics import add_fused_task

# Here, since any process that has one of djoin's expressions has imported this package.
patches.install(
    patches.Extensions(plan_pipelines, planned_partitions, with_exact_decimals, add_fused_task)
)
