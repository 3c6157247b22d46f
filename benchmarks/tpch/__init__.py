"""Whole pipelines: TPC-H's queries that join, without their final ORDER BY and LIMIT.

The figures aren't TPC-H results, and can't be compared with any.
"""
