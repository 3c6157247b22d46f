"""The public ``diagnose``, which explains why the rows of two frames do or don't match."""

from collections.abc import Collection

from djoin.api.arguments import check_ignore
from djoin.api.hints import FrameKey, FrameLike
from djoin.choices import Ignore
from djoin.frame.diagnose import graph
from djoin.observe.diagnosis import Diagnosis


def diagnose(
    left: FrameLike,
    right: FrameLike,
    on: FrameKey | None = None,
    *,
    left_on: FrameKey | None = None,
    right_on: FrameKey | None = None,
    ignore: Ignore | Collection[Ignore] = (),
) -> Diagnosis:
    """Count the rows that a join of two frames or files would give, and say why some don't match.

    The inputs, the keys and ``ignore`` are as in ``join``. Keys whose types can't be compared raise
    no error here: they match nothing, and the result's hints say why.

    The call computes at once. It reads only the keys and never builds the joined rows. A task
    holds the keys of one partition, or one share of the distinct keys.

    Examples
    --------
    >>> import pandas as pd
    >>> found = diagnose(pd.DataFrame({"k": ["ANN", "bob"]}), pd.DataFrame({"k": ["ann", "bob"]}))
    >>> found.output_rows["inner"], found.cardinality
    (1, '1:1')
    >>> print(*found.hints)
    1 more left row would match if case were ignored, such as 'ANN' with 'ann'. Pass ignore='case'.
    """
    return graph.diagnose((left, right), on, (left_on, right_on), check_ignore(ignore))
