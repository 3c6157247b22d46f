"""The shuffle of frames and bags, which brings all rows of a key into one task.

A shuffle join runs in four steps:

1. ``sampling``: tasks sketch the keys of some partitions, and one task makes a ``ShufflePlan`` of
   the sketches: which keys are hot, which rows can't match, and whether a side is tiny.
2. ``routing``: by that plan, each row gets a partition id and a role.
3. ``exchange``: each input partition's rows for one output partition, a *shard*, are sent there.
4. The join task matches the rows that it received, by their roles.

``hot_keys`` drives steps 1, 2 and 4, and leaves the handling of rows to frames and bags.
``rerun_check`` raises if a task runs again and gets other keys.
"""
