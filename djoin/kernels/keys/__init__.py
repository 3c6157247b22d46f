"""Decides which keys can be compared, and encodes them so that they compare by value.

- ``domains``: picks the domain of two key columns from their types, or refuses the pair.
- ``encoding``: ``KeyEncoder``, which turns batches into normalized keys with the next two modules.
- ``normalized_keys``: encodes one column of numbers or times as words.
- ``row_format``: packs several encoded columns into one byte string per row.
- ``stable_bytes``: the bytes by which a Python object is hashed to a partition.
- ``near_miss``: loose comparisons, with which ``diagnose`` finds keys that almost match.

``djoin.kernels`` defines *word*, *normalized key*, *kind*, *domain* and *form*.
"""
