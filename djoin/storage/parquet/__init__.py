"""Reading Parquet files.

- ``bounds``: a chunk's lowest or highest value, from its bytes in the footer.
- ``chunks``: the pages of one column in one row group, checked and decompressed.
- ``column_mapping``: which of a table's columns each of a file's is, after renames.
- ``consistency``: checks a footer against itself and its file.
- ``decoder``: djoin's own reader for the common kinds of column.
- ``footers``: a file's schema, sizes, and those of its statistics that can be trusted.
- ``int96``: the old timestamps, which no one Arrow type holds.
- ``legacy_calendar``: refuses the old dates that Spark counted by the Julian calendar.
- ``metadata``: what a footer says of its row groups and chunks, read without pyarrow.
- ``other_readers``: checks the footers of files that Dask reads.
- ``pages``: reads each column with the decoder, or else with Arrow's reader.
- ``ranges``: fetches parts of a remote file in few requests.
- ``row_groups``: the fragment that a task reads.
- ``schema``: the one schema of several files.
- ``sizes``: the memory that columns and row groups take once decoded.
- ``slices``: reads some rows of a row group that is too large for one task.
- ``source``: opens the files, and cuts them into fragments.
- ``thrift``: the encoding of footers.
- ``writers``: the faults of old writers.
"""
