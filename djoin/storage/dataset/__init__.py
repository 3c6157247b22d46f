"""The datasets that ``djoin.write`` stores: folders of Parquet files with a manifest.

A *bucket* is one stored partition, in one file for each write that gave it rows. The manifest lists
the files and says how the rows are partitioned, so that a later join needn't shuffle them.
docs/format.md specifies the format.

- ``manifest`` reads and writes the manifest, and ``names`` names djoin's files.
- ``reader`` checks a folder against its manifest, and ``globs`` does so for files that were found
  by a pattern.
- ``writer`` carries out an atomic write. ``staging`` is the part of it that runs in tasks,
  ``publication`` makes the staged files count, and ``tidying`` clears away those that don't.
- ``commit`` replaces the manifest unless another writer has, on some stores by a ``commit_log``.
- ``leases`` tells live writers from dead ones.
"""
