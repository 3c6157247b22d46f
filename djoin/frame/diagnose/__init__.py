"""The diagnosis of a join: what it would give and why, found from its keys alone.

- ``graph`` plans the work, whose tasks are in ``counting``.
- ``findings`` turns their counts into a ``Diagnosis``.
"""
