"""Writing a frame as one file, as the commands' ``-o`` does.

- ``single_file`` writes the file, and ``converted`` brings it the partitions in order.
- ``csv_writer`` and ``json_writer`` format a table as CSV and as JSON Lines.
"""
