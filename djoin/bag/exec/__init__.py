"""The code that runs inside a bag's tasks, on streams of chunks.

- ``keys``: takes each record's key, and cuts a partition into chunks.
- ``spill_buffer``: stores chunks in memory, or on disk once they are many.
- ``partitioning``: splits chunks into shards for a shuffle, or checks a partition's layout.
- ``joiner``: the hash join.
- ``sort`` and ``group``: the external sort, and the grouping of its output.
"""
