"""Keys are compared by value, and keys that can't be compared are refused."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from tests.support import STRATEGIES, cut, from_parts, join_by, keyed, partitions, rows

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
BIG = 2**53


@every_strategy
def test_time_units_meet(strategy):
    days = pd.date_range("2024-01-01", periods=6)
    assert len(join_by(strategy, keyed(days.as_unit("us"), 3), keyed(days.as_unit("ns"), 3))) == 6


@every_strategy
def test_large_integers_of_either_sign_stay_apart(strategy):
    left = keyed([BIG, BIG + 2, BIG + 4], 2, "int64")
    right = keyed([BIG + 1, BIG + 3, BIG + 5], 2, "uint64")
    assert len(join_by(strategy, left, right)) == 0
    assert len(join_by(strategy, keyed([-1], 1, "int64"), keyed([2**64 - 1], 1, "uint64"))) == 0


@every_strategy
def test_a_float_meets_only_the_integer_it_equals(strategy):
    left = keyed([BIG, BIG + 1, 2**63 - 1], 2, "int64")
    right = keyed([float(BIG), 2.0**63], 2)
    assert rows(join_by(strategy, left, right)) == Counter([(BIG,)])


@every_strategy
def test_decimals_meet_whatever_their_scale(strategy):
    left, right = (
        keyed([Decimal(f"{i}.{zeros}") for i in range(1, 7)], 2) for zeros in ("0", "00")
    )
    assert len(join_by(strategy, left, right)) == 6


@every_strategy
def test_integer_labels(strategy):
    left, right = pd.DataFrame([[1, 7], [2, 8]]), pd.DataFrame([[1, 5], [2, 6]])
    result = join_by(strategy, cut(left, 2), cut(right, 2), on=0)
    assert list(result.columns) == [0, "1_x", "1_y"]
    assert rows(result) == Counter([(1, 7, 5), (2, 8, 6)])


@every_strategy
@pytest.mark.parametrize(("nulls_equal", "count"), [(False, 1), (True, 5)])
def test_nulls(strategy, nulls_equal, count):
    left, right = keyed([1, None, None, 2], 2), keyed([None, None, 1, 3], 2)
    assert len(join_by(strategy, left, right, nulls_equal=nulls_equal)) == count


@every_strategy
def test_a_null_in_the_index_is_kept(strategy):
    left = cut(pd.DataFrame({"a": range(4)}, pd.Index([1, np.nan, 2, 3], name="k")), 2)
    right = dd.from_pandas(pd.DataFrame({"b": range(4)}, pd.Index([1, 2, 3, 4], name="k")), 2)
    result = join_by(strategy, left, right, how="left").reset_index()
    assert rows(result) == Counter([(1, 0, 0), (None, 1, None), (2, 2, 1), (3, 3, 2)])


@every_strategy
def test_semi_gives_each_row_once(strategy):
    result = join_by(strategy, keyed([1, 2, 3, 4]), keyed([1, 2] * 3, 6), how="leftsemi")
    assert rows(result) == Counter([(1,), (2,)])


@every_strategy
def test_mixed_objects_meet_by_value(strategy):
    if strategy == "merge":
        with pytest.raises(djoin.KeyTypeError, match="can't serve as keys"):
            djoin.sort(keyed([1, "x", 2.5], 1, object), "k", npartitions=2)
        return
    left, right = keyed([1, "x", 2.5, (1, 2)], 3, object), keyed([1.0, "x", "1", (1, 2)], 2, object)
    assert set(join_by(strategy, left, right).compute().k) == {1, "x", (1, 2)}


@every_strategy
def test_categories_may_differ_between_partitions(strategy):
    left = keyed([3, 1, 2, 1, BIG + 1], 3, v=list("abcab")).astype("category")
    result = join_by(strategy, left, keyed([1, BIG + 1, 9], 2))
    assert rows(result.compute()) == Counter([(1, "b"), (1, "a"), (BIG + 1, "b")])


@pytest.mark.parametrize(
    ("left", "right", "words"),
    [
        ([1], ["1"], r"'k' of the left side \(int64\).*'k' of the right side \(str\).*astype"),
        (pd.to_datetime(["2024"]), pd.to_datetime(["2024"], utc=True), "tz_localize"),
        (
            pd.array([dt.date(2024, 1, 1)], "date32[pyarrow]"),
            pd.to_datetime(["2024"]),
            "date never",
        ),
        (pd.array([[1]], pd.ArrowDtype(pa.list_(pa.int8()))), [1], "nested"),
    ],
)
def test_clashing_types_fail_at_the_call(left, right, words):
    with pytest.raises(djoin.KeyTypeError, match=words):
        djoin.join(keyed(left), keyed(right), "k")


@every_strategy
@pytest.mark.parametrize("dtypes", [(object, "str"), ("int64", object), (object, object)])
def test_clashing_objects_fail_in_the_tasks(strategy, dtypes):
    left, right = keyed([1], 1, dtypes[0]), keyed(["1"], 1, dtypes[1])
    with pytest.raises(djoin.KeyTypeError):
        join_by(strategy, left, right).compute()


@pytest.mark.parametrize("blank", [[], [None, None], [np.nan]])
@pytest.mark.parametrize("strategy", ["auto", "shuffle", "merge"])
def test_a_blank_side_in_memory_has_no_type_to_clash(blank, strategy):
    left, right = pd.DataFrame({"k": blank}), pd.DataFrame({"k": ["a"], "v": [1]})
    result = djoin.join(left, right, "k", how="outer", strategy=strategy)
    assert rows(result) == Counter([("a", 1), *[(None, None)] * len(blank)])


@pytest.mark.parametrize(
    ("left", "right", "wide"),
    [
        ("int8", "int64", "int64"),
        ("int8", "uint8", "int16"),
        ("Int8", "int32", "Int32"),
        ("int64", "float32", "float64"),
        ("int64", "uint64", "int64"),
        ("int64[pyarrow]", "int8", "int64[pyarrow]"),
        ("datetime64[s]", "datetime64[ns]", "datetime64[ns]"),
        ("datetime64[s, Asia/Tokyo]", "datetime64[us, UTC]", "datetime64[us, Asia/Tokyo]"),
    ],
)
def test_the_shared_keys_type(left, right, wide):
    sides = [pd.DataFrame({"k": pd.Series([1]).astype(dtype)}) for dtype in (left, right)]
    for how, dtype in {"inner": left, "left": left, "right": right, "outer": wide}.items():
        assert djoin.join(*sides, how=how).compute().k.dtype == dtype


@pytest.mark.parametrize(
    ("left", "right"),
    [([BIG + 1], [0.5]), ([-1], np.array([2**63], "uint64")), ([2**63 - 1], [0.5])],
)
def test_an_outer_key_is_never_rounded(left, right):
    with pytest.raises(djoin.KeyTypeError, match="can't hold"):
        djoin.join(keyed(left), keyed(right), how="outer").compute()


def test_large_ids_spread_out():
    ids = np.arange(100) + 2**62
    parts = partitions(djoin.join(keyed(ids, 4), keyed(ids, 4), "k", strategy="shuffle"))
    assert sum(map(len, parts)) == 100
    assert max(map(len, parts)) < 50


def test_null_keys_spread_out():
    left = keyed([None] * 90 + list(range(10)), 4)
    parts = partitions(djoin.join(left, keyed(range(10), 4), "k", how="left", strategy="shuffle"))
    assert sum(map(len, parts)) == 100
    assert max(map(len, parts)) < 50


def test_a_partition_that_breaks_its_meta_is_named():
    parts = [pd.DataFrame({"k": [1]}), pd.DataFrame({"k": ["1"]})]
    with pytest.raises(djoin.InputError, match="column 'k' of the left side is int64"):
        djoin.join(from_parts(parts), keyed([1])).compute()
