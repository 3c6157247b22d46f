"""Grouping and aggregating columns, with pandas' rules for nulls, NaN and overflow.

``groups`` numbers the rows that have equal keys, and ``reductions`` gives a value for each group.
``decimals`` does that for decimals, exactly.
"""
