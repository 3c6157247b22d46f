"""The sort by group, and totals over ranges, against NumPy."""

import numpy as np
import pyarrow as pa
import pytest

from djoin.kernels.temporal.range_totals import (
    ExactRangeSums,
    FloatRangeSums,
    RangeExtremes,
    RangeValues,
)
from djoin.kernels.temporal.segments import sort_by_group

SPREADS = {
    "even": lambda rng, n: rng.integers(-(2**63), 2**63 - 1, n, endpoint=True),
    "few values": lambda rng, n: rng.integers(0, 3, n),
    "every magnitude": lambda rng, n: rng.integers(0, 2**62, n) >> rng.integers(0, 63, n),
    "falling": lambda rng, n: -np.arange(n) // 3,
    "rising": lambda rng, n: np.arange(n) // 3,
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("groups", [1, 7, 3000])
def test_the_sort_is_stable_within_each_group(spread, groups):
    rng = np.random.default_rng(groups)
    words, ids = SPREADS[spread](rng, 100_000), rng.integers(0, groups, 100_000)
    rows, found, edges = sort_by_group(ids, groups, words)
    assert (rows == np.lexsort((words, ids))).all()
    assert (found == words[rows]).all()
    assert (np.diff(edges) == np.bincount(ids, minlength=groups)).all()


@pytest.mark.parametrize("length", [0, 15, 16, 17, 256, 9000])
def test_any_range(length):
    rng = np.random.default_rng(length)
    values, nulls = rng.integers(-(2**40), 2**40, length), rng.random(length) < 0.3
    starts, stops = np.sort(rng.integers(0, length + 1, (2, 300)), axis=0)
    ranges = [values[a:b][~nulls[a:b]].tolist() for a, b in zip(starts, stops, strict=True)]
    column = pa.array(values, mask=nulls)
    assert ExactRangeSums(RangeValues(column)).sums(starts, stops).tolist() == list(
        map(sum, ranges)
    )
    as_floats = column.cast(pa.float64())
    assert FloatRangeSums(RangeValues(as_floats)).sums(starts, stops).tolist() == list(
        map(sum, ranges)
    )
    for best in (min, max):
        for own in (column, as_floats):
            rows = RangeExtremes(RangeValues(own), highest=best is max).rows(starts, stops)
            found = [None if row < 0 else values[row] for row in rows]
            assert found == [best(x, default=None) for x in ranges]
