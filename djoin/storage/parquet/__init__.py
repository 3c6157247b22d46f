"""Reading Parquet files.

- ``footers``: a file's schema, sizes, and those of its statistics that can be trusted.
- ``int96``: the old timestamps, which no one Arrow type holds.
- ``pages``: the one call to Arrow's reader.
- ``row_groups``: the fragment that a task reads.
- ``schema``: the one schema of several files.
- ``source``: opens the files, and cuts them into fragments.
"""
