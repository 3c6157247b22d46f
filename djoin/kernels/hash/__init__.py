"""Hashing, both to match keys within a task and to assign rows to partitions.

- ``table``: the hash table of a hash join. Its hash is never stored, and is free to change.
- ``dense``: the plain array that replaces that table's slots when integer keys lie close together.
- ``buckets``: the hash that picks a row's partition. It is part of the stored format.
- ``key_set``: a bitmap or Bloom filter of one side's keys, which drops rows that can't match.
"""
