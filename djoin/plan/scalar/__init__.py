"""Scalar expressions, which give one value for each row.

- ``expressions`` has their nodes. Dask's Series and a condition's text both become these.
- ``functions`` is the table of the functions that they may call, and what a planner may assume.
- ``implications`` factors an OR, and finds what it implies for some of its columns.
- ``decimals``: which arithmetic on decimals can't overflow.
- ``value_sets`` holds the long list of an ``isin`` as a hash table.
- ``substrings`` speeds up a ``str.contains`` of plain words.
- ``pruning`` judges a predicate by the range of a file's values.
"""
