"""Reading Parquet files.

``footers`` gets statistics and sizes from a file's metadata. ``source`` cuts the files into
fragments of whole row groups, and reads them.
"""
