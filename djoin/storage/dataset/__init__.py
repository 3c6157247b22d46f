"""The datasets that ``djoin.write`` stores: folders of Parquet files with a manifest.

A *bucket* is one stored partition, in one file for each write that gave it rows. The manifest lists
the files and says how the rows are partitioned, so that a later join needn't shuffle them.
docs/format.md specifies the format.

- ``manifest`` reads and writes the manifest, and names djoin's files.
- ``reader`` checks a folder against its manifest.
- ``writer`` carries out an atomic write, and ``staging`` is the part of it that runs in tasks.
- ``commit`` replaces the manifest unless another writer has, and ``leases`` tells live writers from
  dead ones.
"""
