"""The loops that decode the pages of a Parquet column.

Their input comes from a file, so they check every length, offset and index before they use it. They
report damage by a negative result. Each buffer that they read or copy text into must end in
``access.PADDING`` spare bytes.

- ``access``: reading integers and copying bytes.
- ``headers``: finds the pages of a column chunk, and reads their Thrift headers.
- ``runs``: Parquet's hybrid of repeated and bit-packed runs.
- ``values``: the nulls, the booleans and the fixed-width values of a chunk's pages.
- ``text``: finds and copies values of varying length.
- ``decimals``: those that are stored as bytes of a fixed length.
"""
