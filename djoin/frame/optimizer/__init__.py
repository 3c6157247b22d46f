"""The pass that finds the pipelines in a Dask expression, and plans each as one.

It runs before Dask's own optimiser, at each compute. ``rewrite`` is the pass, which uses:

- ``steps``: Dask's filters, selections, assignments and aggregates in the planner's terms.
- ``finder``: where each pipeline starts and ends, and what its consumers may see of it.
- ``written``: a pipeline's tree as it was written.
- ``planning``: from there to the planned tree.
- ``expressions``: the Dask expressions that stand for a pipeline, before and after that.

``explain`` words what the pass decides.
"""
