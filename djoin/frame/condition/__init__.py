"""A join's condition: what two rows must meet, besides equal keys.

- ``binding`` makes a ``PairTest`` of the user's text or function, and checks it at the call.
- ``parser`` turns text into a tree of ``terms``, and never runs it as Python.
- ``values`` has what such a term gives for a block of pairs.
- ``comparisons``, ``arithmetic`` and ``methods`` work on those values, exactly and with SQL's rules
  for nulls. They share ``operands``, ``times``, and ``text_order`` for text that may hold times.
"""
