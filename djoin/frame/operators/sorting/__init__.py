"""The operators that put a pipeline's rows in order: ``sort``, and ``top_n`` for one end of that.

``keys`` turns their keys into columns whose plain order, with nulls last, is the one wanted.
"""
