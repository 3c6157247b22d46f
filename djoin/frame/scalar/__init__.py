"""The translation of Dask's row-wise steps into the planner's scalar expressions.

- ``row_expressions`` translates a Series, and ``frame_steps`` a step on a whole DataFrame.
- ``query_text`` reads the text of ``query`` and ``eval`` for them.
- ``trials`` finds the dtype that a call gives.
- ``loose_calls`` says which calls hold for integers that may turn out to be floats.
- ``exact_comparisons`` replaces those comparisons in which pandas would round a number.
"""
