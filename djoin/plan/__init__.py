"""The planner, which chooses a join's strategy from its arguments and its inputs' statistics.

It is pure: it reads no data, builds no graph, looks at no scheduler and remembers nothing.

- What goes in: ``spec`` (the arguments), ``statistics`` and ``layout`` (the inputs), ``resources``
  (the machines) and ``partitioners``.
- The choice: ``planner``, with ``temporal`` for the joins by time, ``merge_partitions`` for
  cutting sorted inputs, and ``float_keys`` for the layouts that hold between floats and decimals.
- What comes out: one of ``strategies``, and the ``Plan`` of ``explain``, worded by ``describe``.
"""
