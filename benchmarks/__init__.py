"""djoin beside stock Dask, DuckDB and Polars. Run with ``python -m benchmarks``."""
