"""A sort by digits gives the order of a stable sort in pandas."""

import numpy as np
import pandas as pd
import pytest

from djoin.kernels.columns.arrays import from_pandas
from djoin.kernels.sort.digits import order_by_digits


@pytest.mark.parametrize("seed", range(40))
def test_random_keys(seed):
    rng = np.random.default_rng(seed)
    numbers = rng.integers(-3, 4, (6, 200))
    columns = [
        pd.Series(numbers[0] * 2 ** int(rng.choice([0, 45])), dtype="Int64"),
        pd.Series(numbers[1] * -1.0),
        pd.Series(numbers[2].astype("M8[s]")),
        pd.Series(np.array(["", "a", "B", "é", "ab", "z", "a "])[numbers[3]], dtype="str"),
        pd.Series(numbers[4] > 0, dtype="boolean"),
        pd.Series(numbers[5] + 3, dtype="UInt8"),
    ]
    picked = [
        columns[i].mask(rng.random(200) < rng.choice([0, 0.2, 1])) for i in rng.permutation(6)
    ]
    frame, descending = pd.concat(picked[:4], axis=1), (rng.random(4) < 0.5).tolist()
    expected = frame.sort_values(list(frame), ascending=[not x for x in descending], kind="stable")
    found = order_by_digits([from_pandas(frame[x]) for x in frame], descending)
    assert found.tolist() == expected.index.tolist()


@pytest.mark.parametrize(
    "values",
    [[0.5, 1], [np.inf, 1], [-(2**63), 2**63 - 1], np.array([2**63, 1], "uint64"), [(1,), (2,)]],
)
def test_keys_that_no_word_holds(values):
    assert order_by_digits([from_pandas(pd.Series(values))] * 2, [False] * 2) is None
