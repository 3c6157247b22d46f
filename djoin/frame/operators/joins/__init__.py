"""The operators that join, one for each strategy.

``base`` has what they share. ``broadcast`` runs inside the tasks of its probe side, as a ``probe``
step. ``build`` gathers its build side, which is ``spilled`` if it proves too large. The
``partitioned`` ones have a task for each partition, and ``frame.strategies`` has its code.
``lining_up`` lets the rows of one shuffle stay in place for the next.
"""
