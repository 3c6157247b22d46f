"""Exact arithmetic and comparisons on columns of numbers, whatever their types.

- ``rationals``: integers and decimals as fractions, which never wrap or round.
- ``numbers``: those and floats together, with the rules for where the two meet.
- ``series``: comparisons of pandas' Series by those rules.
- ``decimals``: arithmetic that gives Arrow decimals, as Dask code asks for it.
"""
