"""A join's result has known divisions where its inputs' prove them, and they are true."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import in_turns, partitions

HOWS = ["inner", "left", "right", "outer", "semi", "anti", "left_anti", "right_anti"]
INDEXES = {"left_index": True, "right_index": True}
KINDS = {
    "integers": lambda numbers: pd.Index(numbers),
    "text": lambda numbers: pd.Index([f"{n:03}" for n in numbers]),
    "times": lambda numbers: pd.to_datetime(numbers, unit="D", utc=True).tz_convert("Asia/Tokyo"),
}


def indexed(rng, label, kind="integers", parts=3):
    numbers = np.sort(rng.integers(0, 25, 30)) + rng.integers(0, 10)
    frame = pd.DataFrame({label: numbers}, KINDS[kind](numbers).rename("k"))
    return dd.from_pandas(frame, npartitions=parts)


def assert_true_divisions(result):
    edges, parts = result.divisions, partitions(result)
    assert len(parts) == len(edges) - 1
    for i, part in enumerate(parts):
        assert part.index.is_monotonic_increasing
        assert (part.index >= edges[i]).all()
        assert (part.index <= edges[-1] if part is parts[-1] else part.index < edges[i + 1]).all()


@pytest.mark.parametrize(
    ("how", "way", "kind"), in_turns(3, HOWS, ["merge", "left", "right", "shuffle"], KINDS)
)
def test_divisions_of_an_index_join_are_known_where_rows_stay_in_order(how, way, kind):
    rng = np.random.default_rng(list(f"{how} {way} {kind}".encode()))
    left, right = indexed(rng, "x", kind), indexed(rng, "y", kind, parts=4)
    options = {"broadcast" if way in ("left", "right") else "strategy": way}
    result = djoin.join(left, right, how=how, **INDEXES, **options)
    known = {
        "merge": HOWS,
        "left": ["inner", "right", "right_anti"],
        "right": ["inner", "left", "semi", "anti", "left_anti"],
        "shuffle": [],
    }
    assert result.known_divisions == (how in known[way])
    if result.known_divisions:
        assert_true_divisions(result)


def test_a_lookup_keeps_the_divisions_through_selections_and_filters():
    rng = np.random.default_rng(0)
    left, right = indexed(rng, "x"), pd.DataFrame({"y": range(100, 120)})
    result = djoin.join(left, right, left_on="x", right_index=True, broadcast="right")
    assert result.divisions == left.divisions
    expected = left.compute().merge(right, left_on="x", right_index=True)
    found = result[result.x > 8][["y"]].loc[10:17].compute()
    pd.testing.assert_frame_equal(found, expected[expected.x > 8][["y"]].loc[10:17])


def test_an_index_that_is_not_the_merge_key_has_no_divisions():
    rng = np.random.default_rng(0)
    left, right = indexed(rng, "x"), indexed(rng, "y")
    assert not djoin.join(
        left, right, left_on="x", right_index=True, strategy="merge"
    ).known_divisions
    assert not djoin.join(left, right, left_on="x", right_on="y").known_divisions


@pytest.mark.parametrize("strategy", ["broadcast", "merge"])
def test_an_as_of_join_has_divisions(strategy):
    rng = np.random.default_rng(1)
    result = djoin.join_asof(indexed(rng, "x"), indexed(rng, "y"), strategy=strategy, **INDEXES)
    assert result.known_divisions
    assert_true_divisions(result)


@pytest.mark.parametrize("count", [1, 2, 50])
def test_npartitions_holds_where_divisions_are_known(count):
    rng = np.random.default_rng(2)
    result = djoin.join(indexed(rng, "x"), indexed(rng, "y"), npartitions=count, **INDEXES)
    assert len(partitions(result)) == result.npartitions == count
