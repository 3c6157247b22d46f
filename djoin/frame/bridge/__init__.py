"""The bridge between Dask's expressions and djoin's plans.

It runs before Dask's own optimiser, at each compute. ``rewrite`` is that pass, which uses:

- ``recognition``: each of Dask's ``steps`` as one of the ``relations``, or as a view of one.
- ``finder``: where each pipeline starts and ends, and what its consumers may see of it.
- ``translation``: a pipeline's logical plan as it was written, with its ``columns`` and ``calls``.
- ``expressions``: the Dask expressions that stand for a pipeline, before and after it is planned.

``explain`` words what the pass decides, with its ``fallbacks``. ``partitions`` tells Dask how many
a planned step will have.
"""
