"""The window join, which gives each left row totals over the right rows near it in time.

It is a join by time that makes no pairs. The right rows are sorted by group and time, so a window
is a range of them, whose ends two searches find. An *edge* is an end of a window, as an offset.

Right rows that no edge parts can be replaced by a *summary*: a few rows that have their counts,
sums, extremes and ends. That is how a long window crosses partitions, and how a task gets by with
less memory than its right rows take.

- ``edges`` moves times by an offset, exactly. ``totals`` has the functions and their states.
- ``matcher`` is the rule, with the index of the right rows. ``joiner`` makes the result's rows.
- ``shuffle`` routes the right rows, and joins one partition.
"""
