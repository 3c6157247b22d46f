"""The fields of a join's inputs and result, worked out from dtypes alone before anything runs.

- ``keys`` finds the key columns, and ``labels`` treats column labels as pandas does.
- ``batch`` converts between a pandas partition and a batch of some of its fields.
- ``output`` defines a result's columns, ``merge_rules`` names and orders them as pandas does, and
  ``type_promotion`` gives their dtypes.
- ``output_partitioning`` gives a result's layout and divisions.
"""
