"""The public functions. They check their arguments, and leave the work to ``frame`` and ``bag``.

Their docstrings are the reference that users read.

- ``joining``: ``join`` and ``explain``
- ``accelerating``: ``accelerate``, and IPython's extension
- ``temporal``: the joins by time
- ``layout``: ``partition`` and ``sort``
- ``grouping``: ``group`` and ``cogroup``
- ``reading``, ``writing``, ``diagnosing``: ``read``, ``write`` and ``diagnose``
- ``comparing``: ``diff``
- ``observing``: ``track`` and ``increment``
- ``table_records``: a table as the other input of a bag's join
- ``arguments``: the checks that several functions share
- ``hints``: the type hints that several functions share
"""
