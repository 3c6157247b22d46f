"""The hash table, the dense index and the merge find the same pairs as a reference join."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from djoin.kernels.columns.batch import Batch
from djoin.kernels.compiled import read_only
from djoin.kernels.hash import table
from djoin.kernels.keys.domains import domain_of
from djoin.kernels.keys.encoding import KeyEncoder
from djoin.kernels.sort.order import merge
from tests.support import expected_pairs, nulls_last


def test_text_with_equal_hashes_is_told_apart(monkeypatch):
    monkeypatch.setattr(table, "key_tags", lambda keys: read_only(np.zeros(len(keys), np.int64)))
    text = pa.large_string()
    batches = [Batch([pa.array(list(x), text)], len(x)) for x in ("abcb", "cxba")]
    build, probe = KeyEncoder([domain_of(text, text, ("a", "b"))]).learn(*batches)
    probe_rows, build_rows = table.HashTable(build).probe(probe).pairs(keep_unmatched=True)
    assert probe_rows.numbers.tolist() == [0, 1, 2, 2, 3]
    assert build_rows.numbers.tolist() == [2, -1, 1, 3, 0]


LOWEST, HIGHEST = -(2**63), 2**63 - 1


def words(values):
    return Batch([pa.array(values, pa.int64())], len(values))


def encoded(*sides):
    return KeyEncoder([domain_of(pa.int64(), pa.int64(), ("a", "b"))]).learn(*map(words, sides))


def assert_pairs(matches, probe, build):
    probe_rows, build_rows = matches.pairs(keep_unmatched=True)
    numbers = range(len(probe)) if probe_rows is None else probe_rows.numbers.tolist()
    found = [(i, None if j < 0 else j) for i, j in zip(numbers, build_rows.numbers, strict=True)]
    keys = ([(key,) for key in side] for side in (probe, build))
    assert Counter(found) == expected_pairs(*keys, "left")


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("stride", [1, 7, 2**40])
@pytest.mark.parametrize("low", [LOWEST, -20, HIGHEST - 39 * 2**40, HIGHEST - 39])
def test_words_match_whether_they_lie_close_or_far_apart(low, stride, repeats):
    rng = random.Random(low + stride)
    pool = [key for key in range(low, low + 40 * stride, stride) if key <= HIGHEST]
    draw = rng.choices if repeats else rng.sample
    for nulls in ([], [None]):
        build = [*draw(pool, k=len(pool) // 2), *nulls]
        probe = [*rng.choices(pool, k=60), LOWEST, HIGHEST, 0, *nulls]
        build_keys, probe_keys = encoded(build, probe)
        assert_pairs(table.HashTable(build_keys).probe(probe_keys), probe, build)

        build, probe = (sorted(x, key=lambda key: nulls_last([key])) for x in (build, probe))
        matches, before = merge(*encoded(probe, build))
        assert_pairs(matches, probe, build)
        non_null = [key for key in build if key is not None]
        assert before.tolist() == [sum(k is None or x < k for x in non_null) for k in probe]
