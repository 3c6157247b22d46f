"""A join's condition: what two rows must meet, besides equal keys.

- ``binding`` makes a ``PairTest`` of the user's text or function, and checks it at the call.
- ``parser`` turns text into an expression, and never runs it as Python.
- ``operators`` has the functions of such an expression, with SQL's rules for nulls.
"""
