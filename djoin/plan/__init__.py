"""The planner. It is pure: it reads no data, builds no graph, and remembers nothing.

- A pipeline: its ``logical`` plan with ``scalar`` expressions, the ``rules`` that optimise that,
  and the ``estimates`` of its sizes.
- One join's arguments are its ``spec``. ``selection`` chooses one of the ``strategies`` for it,
  from the inputs' ``statistics`` and ``layout``, and the machines' ``resources``.
- Parts of that choice: ``partitioners``, ``merge_partitions`` for cutting sorted inputs,
  ``sampling`` for a shuffle's sample, ``storable`` for what a storage exchange can hold, and
  ``float_keys`` for the layouts that hold between floats and decimals.
- ``spreading`` gives an aggregate and a sort their partitions.
- ``describe`` words a choice, as the ``Plan`` of ``explain``.
"""
