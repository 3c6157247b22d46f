"""Columns and batches of rows as tasks hold them, and the kernels that copy their rows.

- ``arrays``: what a column is, and its exact conversion from and to pandas.
- ``batch``: ``Batch``, a group of columns of one length.
- ``casts``: the exact cast from one Arrow type to another, at every depth.
- ``gather``: picks rows by number, to build a join's output.
- ``loose``: integers that pandas turns into floats if one is missing.
- ``printed``: the rule for a float beside a decimal.
- ``scatter``: orders a column by partition, for a shuffle.
- ``search``: finds the rows whose text holds a substring.
- ``select``: finds the rows that pass a filter.
- ``uuids``: UUID columns as bytes and as text.
- ``values``: single key values as Python objects.
"""
