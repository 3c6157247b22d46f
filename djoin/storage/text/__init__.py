"""Reading CSV, TSV and JSON Lines files.

A *block* is a text file's fragment: the rows that start within one byte range. Opening a file
samples its *first block* for the columns and their types. Tasks then read the blocks in those
types, and a value that doesn't fit is an error.

- ``source`` holds what the formats share, and ``options`` what a user may say about a file.
- ``file`` gets a file's bytes, decompressed and as UTF-8, and ``blocks`` those of one block.
- ``csv/`` parses CSV and TSV, and ``jsonl/`` parses JSON Lines.
- ``types`` infers a column's type and converts its text, and ``misfit`` words the error for a
  value that doesn't fit. ``numbers`` tells decimal marks and codes from how numbers are spelled.
- ``dtypes`` and ``date_formats`` give ``dtype=`` and ``date_format=`` their meaning.
- ``times`` tells which values of any text are times, and reads those that are ISO 8601.
"""
