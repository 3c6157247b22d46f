"""The loops that decode the pages of a Parquet column.

Their input comes from a file, so they check every length, offset and index before they use it. They
report damage by a negative result. Each buffer that they read or copy text into must end in
``access.PADDING`` spare bytes.

- ``access``: reading integers and copying bytes.
- ``headers``: reads a page's Thrift header.
- ``pages``: lists the pages of a column's chunks in a table, which the others go by.
- ``snappy``: decompresses them.
- ``runs``: Parquet's hybrid of repeated and bit-packed runs.
- ``nulls``: which rows have a value.
- ``values``: the booleans and the fixed-width values of a chunk's pages.
- ``text``: finds and copies values of varying length.
- ``decimals``: widens them to the two words that Arrow holds.
"""
