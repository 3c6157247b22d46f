"""Reading and writing files.

Opening a path gives a ``Source``: the schema, what the planner wants to know, and a list of
*fragments*. A fragment is the part of the files that one task reads, straight into a batch.

- ``reader`` opens a path as the right kind of source, and ``source`` defines what all kinds give.
- ``files`` finds the files behind a path, and ``hive`` reads ``key=value`` folder names.
- ``parquet/`` and ``text/`` hold the file formats.
- ``dataset/`` reads and writes the bucketed folders of ``djoin.write``.
- ``single_file`` writes one CSV or Parquet file, and ``staging`` lets either writer be atomic.
- ``arrow_schema`` gives pandas dtypes for reading, and ``arrow_tables`` Arrow types for writing.
"""
