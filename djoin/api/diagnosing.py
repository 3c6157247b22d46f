"""``diagnose``."""

from typing import Any

from djoin.frame.diagnose import graph as build
from djoin.observe.diagnosis import Diagnosis


def diagnose(
    left: Any, right: Any, on: Any = None, *, left_on: Any = None, right_on: Any = None
) -> Diagnosis:
    """Say what a join of two frames or files would give, and why rows don't match. Runs at once.

    It reads the keys alone and builds no join. A task holds one partition's keys, or one share
    of the distinct keys. Keys whose types clash are no error here: the hints say so.

    Examples
    --------
    >>> import pandas as pd
    >>> found = diagnose(pd.DataFrame({"k": ["ANN", "bob"]}), pd.DataFrame({"k": ["ann", "bob"]}))
    >>> found.output_rows["inner"], found.cardinality
    (1, '1:1')
    >>> found.hints
    ["1 more left row would match if case were ignored, such as 'ANN' with 'ann'."]
    """
    return build.diagnose((left, right), on, (left_on, right_on))
