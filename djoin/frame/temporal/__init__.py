"""The joins by time: as-of, interval and overlap.

They use the broadcast and the shuffle of ``join``, with a ``TemporalJoiner`` that leaves the
matching to a ``Matcher``, and a router that partitions by group and time. A *group* is the values
of the ``by`` columns. A batch here has its time columns first, and then the group's.

- The rules: ``asof``, ``between`` and ``overlap``, on the base in ``matcher``. ``joiner`` runs one.
- ``candidates`` counts the intervals that each row meets, before they are listed.
- The shuffle: ``routing`` sends rows to the ranges that ``boundaries`` picks, and ``copies`` marks
  the intervals that go to several. ``text_scale`` orders intervals that arrive as text.
- ``merge`` is the as-of join of two sorted sides.
"""
