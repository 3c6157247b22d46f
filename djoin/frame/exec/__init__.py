"""What runs inside the tasks of several operators.

- A fused task: ``program`` runs its steps, on ``rows`` whose columns are gathered late (late
  materialisation). ``measured`` times them.
- Reading: ``input`` gives an input's batches, ``file_reading`` reads a fragment, and
  ``key_filters`` drops the rows that predicate transfer rules out.
- Joining: ``joiner`` joins two batches, with a ``hash_index`` and the ``pair_test`` of a condition.
  ``validation`` checks its inputs, and ``output`` makes the result's partitions.
- ``matched`` marks the build rows that found a partner, and ``deferred`` holds the rows whose fate
  is known only in a join's last task.
- ``sorting`` sorts a partition, and ``differences`` compares the matched rows of a diff.
"""
