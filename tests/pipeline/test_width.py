"""The work of a join grows no faster than its number of columns."""

import sys
from itertools import count

import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import cut


def calls_of_a_join(width, **options):
    """Return how many functions are called, which includes each comparison of two columns."""
    left = pd.DataFrame(np.zeros((8, width))).add_prefix("v").assign(k=range(8))
    sides, calls = (cut(left, 2), cut(pd.DataFrame({"k": range(8), "w": 1}), 2)), count()
    sys.setprofile(lambda frame, event, arg: next(calls))
    try:
        found = djoin.join(*sides, "k", **options).compute(scheduler="sync")
    finally:
        sys.setprofile(None)
    assert found.shape == (8, width + 2)
    return next(calls)


@pytest.mark.parametrize(
    "options", [{"strategy": "shuffle"}, {"broadcast": "left", "how": "outer"}]
)
def test_ten_times_the_columns_take_at_most_ten_times_the_calls(options):
    calls_of_a_join(1, **options)  # This one loads the kernels.
    assert calls_of_a_join(600, **options) <= 10 * calls_of_a_join(60, **options)
