"""The translation of Dask's row-wise steps into the planner's scalar expressions.

- ``row_expressions`` translates a Series, and ``frame_steps`` a step on a whole DataFrame.
- ``query_text`` reads the text of ``query`` and ``eval`` for them.
- ``trials`` finds the dtype that a call gives.
- ``exact_comparisons`` replaces those comparisons in which pandas would round a number.
"""
