"""Decoding the columns of a row group, inside a task.

- ``pages``: reads each column with the decoder, or else with Arrow's reader.
- ``decoder``: djoin's own reader for the common kinds of column.
- ``chunks``: the pages of one column in one row group, checked and decompressed.
- ``int96``: the old timestamps, which no one Arrow type holds.
- ``ranges``: fetches parts of a remote file in few requests.
- ``slices``: reads some rows of a row group that is too large for one task.
"""
