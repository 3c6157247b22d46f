"""Whole pipelines: TPC-H's 20 queries that join, and six shapes of joins that end in a total.

The figures aren't TPC-H results, and can't be compared with any.
"""
