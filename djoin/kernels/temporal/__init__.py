"""The searches behind the joins by time.

These joins match a *time*, which may be any ordered value, by order rather than by equality. They
do so within a *group*: the rows that are equal in the join's other key columns.

- ``times``: puts the time columns of both sides in one unit, and encodes them as words.
- ``timeline``: sorts the build side by group and time, and searches it. ``segments`` is its sort.
- ``range_totals``: totals any ranges of those rows. Window joins use this.
- ``intervals``: finds the build side's intervals that contain a time. Interval joins use this.
"""
