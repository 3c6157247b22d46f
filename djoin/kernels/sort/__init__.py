"""Kernels that depend on the order of keys. Nulls sort last in all of them.

- ``digits``: sorts by several keys as one integer.
- ``order``: checks, sorts, searches and merges normalized keys.
- ``ranges``: sorts whole batches, and partitions them by key range.
"""
