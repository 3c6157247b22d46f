"""A join's condition: what two rows must meet, besides equal keys.

- ``binding`` makes a ``PairTest`` of the user's text or function, and checks it at the call.
- ``parser`` turns text into a scalar expression, and never runs it as Python.
- ``parts`` gives the planner its conjuncts, and ``bands`` an index its inequalities.
- ``evaluation`` works that out for a block of pairs, and ``values`` has what it gives.
- ``comparisons``, ``arithmetic`` and ``methods`` work on those values, exactly and with SQL's rules
  for nulls. They share ``operands``, ``times``, and ``text_order`` for text that may hold times.
"""
