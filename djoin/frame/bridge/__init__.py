"""The bridge between Dask's expressions and djoin's plans.

It runs before Dask's own optimiser, at each compute. ``rewrite`` is that pass, which uses:

- ``recognizers``: Dask's filters, selections, assignments and aggregates in the planner's terms.
- ``finder``: where each pipeline starts and ends, and what its consumers may see of it.
- ``translation``: a pipeline's logical plan, as it was written.
- ``expressions``: the Dask expressions that stand for a pipeline, before and after it is planned.

``explain`` words what the pass decides.
"""
