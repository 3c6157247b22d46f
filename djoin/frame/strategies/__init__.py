"""What the tasks of a shuffle, a merge and an aligned join of frames do.

They only bring rows together, and leave the matching to a ``FrameJoiner``.

- ``shuffle``, ``merge`` and ``aligned`` each hold the strategy of that name.
- ``hash_routing`` is the shuffle's router for equal keys.
- ``validation`` is a check that needs all of both inputs.
"""
