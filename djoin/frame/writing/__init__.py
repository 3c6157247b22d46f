"""The graphs that store a frame or change a table. ``storage.tables`` does the committing.

- ``write``, ``upsert`` and ``compact`` each carry out one public function.
- ``upsert_graph`` holds an upsert's tasks.
- ``changes`` decides what an upsert's changes do to the stored rows, and ``versions`` which of
  them are the latest.
- ``rewriting`` replaces stored files by one that has their remaining rows, and new ones.
- ``stored_keys`` casts the keys of new rows to the table's types, to place and match them.
- ``staging`` brings a frame's partitions to a transaction's files.
"""
