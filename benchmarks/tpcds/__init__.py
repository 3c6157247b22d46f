"""TPC-DS, as the package BenchBox wrote it for pandas, Dask and Polars.

The queries run from that installed package. The figures aren't TPC-DS results, and can't be
compared with any.
"""
