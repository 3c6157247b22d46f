"""The tasks of each strategy for frames.

Each strategy's ``outputs`` adds its tasks to a graph, and returns a node for each partition of the
result. The tasks only bring rows together, and leave the matching to a ``FrameJoiner``.
"""
