"""Finding the files that a path stands for, and opening them.

- ``walk`` goes through a path's folders, and ``listing`` chooses the data files there.
- ``files`` defines a listed file, which ``remote`` and ``archives`` help to open.
- ``hive`` reads the ``key=value`` folders above a file.
- ``other_formats`` has the advice for a spreadsheet or a JSON array.
"""
