"""What the joins of frames and of bags share when they run.

- ``joiner``: what each kind of collection must be able to do with its rows.
- ``build_side`` and ``broadcast``: a side that is indexed once per worker, and its graph.
- ``validation`` and ``uniqueness``: the errors for rows that break a claim, and ``validate``'s
  check over a whole input.
- ``limits``: the memory guards. ``resources``: the machines that they are worked out from.
- ``memory``: what the worker that runs a task can hold. ``resplit``: the spill of what it can't.
- ``long_text``: results that Dask can spill without copying them.
"""
