"""Reading and writing files.

Opening a path gives a ``Source``: the schema, what the planner wants to know, and a list of
*fragments*. A fragment is the part of the files that one task reads, straight into a batch.

- ``reader`` opens a path as the right kind of source, and ``source`` defines what all kinds give.
  ``opening`` finds the table that a path or an object stands for, to read it or to change it.
- ``walk`` goes through a path's folders, and ``listing`` chooses the data files there.
  ``other_formats`` has the advice for a spreadsheet or a JSON array.
- ``files`` defines a listed file, which ``remote`` and ``archives`` help to open, and ``hive``
  reads the ``key=value`` folders above it. ``folder_keys`` gives those columns other types.
- ``parquet/``, ``text/`` and ``record_batches`` hold the file formats. ``pruning`` skips parts.
- ``tables/`` reads and changes tables, and ``dataset/`` holds the kind that ``djoin.write`` makes.
- ``single_file`` writes one CSV or Parquet file, and ``staging`` lets either writer be atomic.
  ``converted`` brings the partitions to ``single_file`` in order.
- ``arrow_schema`` gives pandas dtypes for reading, and ``arrow_tables`` Arrow types for writing.
  ``logical_dtypes`` defines the dtypes of UUID and JSON columns.
"""
