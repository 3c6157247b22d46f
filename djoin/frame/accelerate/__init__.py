"""Dask's own merges and Parquet reads, as djoin's joins and scans with Dask's meaning.

- ``calls``: takes over each call, or leaves it to Dask and keeps the reason.
- ``merges``: ``merge``, ``join`` and ``merge_asof``, which become the nodes of ``djoin.join``.
- ``reads``: ``read_parquet``, with its ``filters``, which becomes a scan of a ``source``.
"""
