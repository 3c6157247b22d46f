"""The ``djoin`` command."""
