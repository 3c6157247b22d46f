"""Reading Parquet files.

- ``bounds``: a chunk's lowest or highest value, from its bytes in the footer.
- ``column_mapping``: which of a table's columns each of a file's is, after renames.
- ``consistency``: checks a footer against itself and its file.
- ``decoding/``: turns a row group's pages into columns.
- ``footers``: a file's schema, sizes, and those of its statistics that can be trusted.
- ``legacy_calendar``: refuses the old dates that Spark counted by the Julian calendar.
- ``metadata``: what a footer says of its row groups and chunks, read without pyarrow.
- ``other_readers``: checks the footers of files that Dask reads.
- ``row_groups``: the fragment that a task reads.
- ``schema``: the one schema of several files.
- ``sizes``: the memory that columns and row groups take once decoded.
- ``source``: opens the files, and cuts them into fragments.
- ``thrift``: the encoding of footers.
- ``writers``: the faults of old writers.
"""
