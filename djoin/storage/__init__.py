"""Reading and writing files.

Opening a path gives a ``Source``: the schema, what the planner wants to know, and a list of
*fragments*. A fragment is the part of the files that one task reads, straight into a batch.

- ``reader`` opens a path as the right kind of source, and ``source`` defines what all kinds give.
  ``opening`` finds the table that a path or an object stands for, to read it or to change it.
- ``paths/`` finds and opens a path's files. ``folder_keys`` gives types to the columns that
  ``key=value`` folders hold.
- ``parquet/``, ``text/`` and ``record_batches`` hold the file formats. ``pruning`` skips parts.
- ``tables/`` reads and changes tables, and ``dataset/`` holds the kind that ``djoin.write`` makes.
- ``export/`` writes one file, and ``staging`` lets that and a dataset's write be atomic.
- ``arrow_schema`` gives pandas dtypes for reading, and ``arrow_tables`` Arrow types for writing.
  ``logical_dtypes`` defines the dtypes of UUID and JSON columns.
"""
