"""Reading JSON Lines.

- ``json_lines`` parses the blocks, with Arrow's parser through ``json_arrow`` or with Python's
  through ``json_values``.
- ``json_column`` gives a field its dtype, whichever of them read it.
"""
