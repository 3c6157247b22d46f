"""Reading and writing files.

Opening a path gives a ``Source``: the schema, what the planner wants to know, and a list of
*fragments*. A fragment is the part of the files that one task reads, straight into a batch.

- ``reader`` opens a path as the right kind of source, and ``source`` defines what all kinds give.
- ``walk`` goes through a path's folders, and ``listing`` chooses the data files there.
  ``table_formats`` refuses those of Delta, Iceberg and Hudi tables.
- ``files`` defines a listed file, which ``remote`` and ``archives`` help to open, and ``hive``
  reads the ``key=value`` folders above it.
- ``parquet/`` and ``text/`` hold the file formats.
- ``dataset/`` reads and writes the bucketed folders of ``djoin.write``.
- ``single_file`` writes one CSV or Parquet file, and ``staging`` lets either writer be atomic.
  ``converted`` brings the partitions to ``single_file`` in order.
- ``arrow_schema`` gives pandas dtypes for reading, and ``arrow_tables`` Arrow types for writing.
  ``logical_dtypes`` defines the dtypes of UUID and JSON columns.
"""
