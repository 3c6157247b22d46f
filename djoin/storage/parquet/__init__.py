"""Reading Parquet files.

- ``chunks``: the pages of one column in one row group, checked and decompressed.
- ``column_mapping``: which of a table's columns each of a file's is, after renames.
- ``decoder``: djoin's own reader for the common kinds of column.
- ``footers``: a file's schema, sizes, and those of its statistics that can be trusted.
- ``int96``: the old timestamps, which no one Arrow type holds.
- ``legacy_calendar``: refuses the old dates that Spark counted by the Julian calendar.
- ``pages``: reads each column with the decoder, or else with Arrow's reader.
- ``ranges``: fetches parts of a remote file in few requests.
- ``rehearsal``: whether the footer's description of some chunks is safe to look at.
- ``row_groups``: the fragment that a task reads.
- ``schema``: the one schema of several files.
- ``sizes``: the memory that columns and row groups take once decoded.
- ``slices``: reads some rows of a row group that is too large for one task.
- ``source``: opens the files, and cuts them into fragments.
- ``stated_sizes``: the length of a chunk's text, where the footer has it.
"""
