"""The joins by time: as-of, interval and overlap.

They use the broadcast and the shuffle of ``join``, with a ``TemporalJoiner`` that leaves the
matching to a ``Matcher``, and a router that partitions by group and time. A *group* is the values
of the ``by`` columns. A batch here has its time columns first, and then the group's.
"""
