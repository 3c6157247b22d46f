"""The steps of Dask's that a pipeline takes over.

Each recognizer gives a view or a relation for its kind of step, and None for any other. It raises
``LeftToDask`` for one of its kind that it can't plan. They are in ``rows``, ``totals``,
``distinct`` and ``sorts``, and ``grouping`` has what the totals and the distinct share.
"""

from djoin.frame.bridge.relations import Recognizer
from djoin.frame.bridge.steps import distinct, rows, sorts, totals

RECOGNIZERS: tuple[Recognizer, ...] = (
    rows.selection,
    rows.assignment,
    rows.filter_,
    rows.on_whole_frame,
    rows.reset_index,
    rows.concat,
    totals.groupby,
    totals.total,
    totals.value_counts,
    distinct.distinct,
    sorts.sort,
    sorts.end_of_sort,
    sorts.largest,
)
