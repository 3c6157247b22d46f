"""Tables, which are Parquet files with a record of which of them count.

The datasets of ``storage.dataset`` are tables, and so are those of Delta and Iceberg. A *snapshot*
is the files of one version, and a *commit* is the atomic step from one version to the next.

- ``snapshot`` defines a snapshot, and ``source`` reads one, a partition for each bucket.
- ``transaction`` defines a write, and says which writes conflict. ``gate`` stops one that failed.
- ``evolution`` fits new rows to a table's schema, which may gain columns and wider types.
- ``formats`` recognises Delta, Iceberg and Hudi tables.
- ``delta`` and ``iceberg`` get a snapshot from that format's library.
- ``iceberg_files`` writes an Iceberg table's data files, and ``iceberg_metrics`` measures them.
- ``iceberg_manifests`` reads and writes the lists of those files.
- ``iceberg_transaction`` commits them, and ``iceberg_history`` knows what earlier commits did.

Those for Delta and Iceberg import their library, which is an extra. So they are imported only once
it is needed.
"""
