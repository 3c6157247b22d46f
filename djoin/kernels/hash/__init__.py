"""Hashing, both to match keys within a task and to assign rows to partitions.

- ``table``: the hash table of a hash join. Its hash is never stored, and is free to change.
- ``dense``: the plain array that replaces that table's slots when integer keys lie close together.
- ``buckets``: the hash that picks a row's partition. It is part of the stored format.
- ``bloom``: a Bloom filter and a range test, which drop rows that can't match before a shuffle.
"""
