"""Showing a run: as text, as a report, on the dashboard and in progress bars.

- ``views`` cuts a run down to what a page shows.
- ``render`` makes HTML or text of that, with ``templates/``.
- ``timeline`` is the report's chart, and ``dashboard`` serves the live page.
- ``progress`` drives progress bars.
"""
