"""The task graph of each join strategy for bags.

``shuffle``, ``broadcast``, ``aligned`` and ``merge`` each have an ``outputs``, which adds tasks to
a graph and returns a nested task for each partition of the result. ``hash_routing`` is the first
half of the shuffle: it samples the keys and splits each input partition.
"""
