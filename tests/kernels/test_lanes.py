"""The kernels that work on vectors, at every length and alignment, against NumPy and Python."""

import numpy as np
import pyarrow as pa
import pytest

from djoin.kernels.columns.search import may_hold
from djoin.kernels.columns.select import rows_where
from djoin.kernels.hash.key_set import KeySet
from djoin.kernels.parquet import nulls


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 1])
def test_flagged_rows_are_listed(share):
    rng = np.random.default_rng(0)
    for length in [*range(40), 5000]:
        flags = rng.random(length) < share
        assert rows_where(flags).tolist() == np.flatnonzero(flags).tolist()


@pytest.mark.parametrize("dtype", ["u1", "i4", "i8"])
def test_values_are_spread_over_their_own_rows_only(dtype):
    rng = np.random.default_rng(1)
    for _ in range(400):
        first, rows = map(int, rng.integers(0, 150, 2))
        flags = rng.random(64 * 6) < rng.random()
        own, limits = flags[first : first + rows], np.iinfo(dtype)
        out = rng.integers(limits.min, limits.max, first + rows + rng.integers(3), dtype)
        expected = out.copy()
        expected[first : first + rows] = 0
        expected[first : first + rows][own] = out[first : first + own.sum()]
        valid = np.packbits(flags, bitorder="little").view(np.int64)
        nulls.spread(out, first, int(own.sum()), rows, valid)
        assert out.tolist() == expected.tolist()


@pytest.mark.parametrize("word", ["a", "ab", "aba", "éa", "abbaab", "a" * 32])
def test_every_row_that_holds_a_substring_is_found(word):
    rng = np.random.default_rng(2)
    letters = ["a", "b", "é", word]
    texts = [
        "".join(rng.choice(letters, n, p=[0.3, 0.3, 0.38, 0.02])) for n in rng.integers(0, 9, 900)
    ]
    for start, stop in [(0, 0), (0, 1), (0, 900), *np.sort(rng.integers(0, 900, (40, 2)))]:
        found = may_hold(pa.array(texts, pa.large_string())[start:stop], word.encode())
        expected = np.array([word in text for text in texts[start:stop]], bool)
        assert found[expected].all()
        assert found[~expected].sum() <= 20 + (stop - start) // 3


@pytest.mark.parametrize("far", [0, 2**40])
def test_a_key_set_takes_narrow_integers_as_their_words(far):
    keys = KeySet([np.array([-5, 3, far])])
    assert keys.select(np.array([3, -5, 7, -(2**31), 2**31 - 1], np.int32)).tolist() == [0, 1]
