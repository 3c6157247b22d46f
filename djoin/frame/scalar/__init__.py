"""The translation of Dask's row-wise steps into the planner's scalar expressions.

- ``row_expressions`` translates a Series.
- ``exact_comparisons`` replaces those comparisons in which pandas would round a number.
"""
