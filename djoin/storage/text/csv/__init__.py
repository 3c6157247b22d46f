"""Reading CSV and TSV.

- ``delimited`` parses the blocks, and ``delimited_blocks`` finds where their rows start and end.
- ``dialect`` detects the separator and the quoting, and ``header`` the row of column names.
- ``faults`` words the error for a bad row.
"""
