"""Values come out as they went in, under the labels that pandas would give."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from tests.support import HOWS, STRATEGIES, cut, join_by, keyed, partitions, rows

PAYLOAD = pd.DataFrame(
    {
        "k": [0, 1, 2],
        "int": [2**53 + 1, -1, 0],
        "small": np.array([1, 2, 255], "uint8"),
        "bool": [True, False, True],
        "half": np.array([1, 2, np.nan], "float16"),
        "float": np.array([0.1, np.nan, np.inf], "float32"),
        "complex": [1j, 2, 3],
        "masked": pd.array([1.5, None, 2], "Float64"),
        "text": pd.array(["a", None, "é" * 50], "str"),
        "python_text": pd.array(["a", None, ""], "string[python]"),
        "object_text": pd.Series(["a", "b", "c"], dtype=object),
        "mixed": [1, "x", 2.5],
        "lists": [[1, None], [], [[2]]],
        "dicts": [{"a": 1}, {}, {"b": (1, 2)}],
        "decimals": [Decimal("1.10"), Decimal(2), None],
        "bytes": [b"\xff", b"", b"a"],
        "dates": [dt.date(1, 1, 1)] * 3,
        "naive": pd.to_datetime(["2024-01-01", None, "1900-01-01"]).as_unit("s"),
        "zoned": pd.date_range("2024-03-31", periods=3, freq="h", tz="Europe/Paris"),
        "duration": pd.to_timedelta([1, None, 3]),
        "period": pd.period_range("2024-01", periods=3, freq="M"),
        "category": pd.Categorical(["b", None, "a"], ["b", "a", "z"], ordered=True),
        "arrow_text": pd.array(["a", None, "b"], pd.ArrowDtype(pa.string())),
        "arrow_list": pd.array([[2**53 + 1, None], None, []], pd.ArrowDtype(pa.list_(pa.int64()))),
    }
)
NULLABLE = {"int": "Int64", "small": "UInt8", "bool": "boolean"}


def check_payload(strategy):
    result = join_by(strategy, keyed([0, 1, 2, 3], 2), cut(PAYLOAD, 2), how="left")
    assert dict(result.dtypes) == dict(PAYLOAD.astype(NULLABLE).dtypes)
    parts = partitions(result)
    assert all(dict(part.dtypes) == dict(result.dtypes) for part in parts)
    found = pd.concat(parts).sort_values("k").reset_index(drop=True)
    pd.testing.assert_frame_equal(found[:3], PAYLOAD.astype(NULLABLE), check_exact=True)
    assert list(map(type, found["mixed"][:3])) == [int, str, float]
    assert found.drop(columns="k").isna().iloc[3].all()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_dtype_survives(strategy):
    check_payload(strategy)


@pytest.mark.parametrize("exchange", ["tasks", "p2p"])
@pytest.mark.parametrize("strategy", ["shuffle", "broadcast-left", "merge"])
def test_every_dtype_survives_the_network(client, strategy, exchange):
    with dask.config.set({"djoin.exchange": exchange}):
        check_payload(strategy)


@pytest.mark.parametrize("store", ["folder", "s3"], indirect=True)
def test_every_dtype_survives_storage(store):
    with store.in_use():
        check_payload("shuffle")


def test_a_pandas_input_keeps_its_objects_and_ignores_later_edits():
    frame = PAYLOAD.copy()
    result = djoin.join(frame, pd.DataFrame({"k": [0, 1, 2]}), broadcast="right")
    frame.loc[0, "int"] = 5
    found = result.compute(scheduler="sync")
    pd.testing.assert_frame_equal(found, PAYLOAD)
    found.loc[1, "int"], found.loc[1, "mixed"] = 7, 7
    pd.testing.assert_frame_equal(result.compute(), PAYLOAD)


def test_an_arrow_table_keeps_its_integers():
    table = pa.table(
        {"k": [1, 2], "v": [2**53 + 1, None], "d": pa.array(["a", "b"]).dictionary_encode()}
    )
    assert rows(djoin.join(table, keyed([1, 2]))) == Counter([(1, 2**53 + 1, "a"), (2, None, "b")])


LEFT = pd.DataFrame({"x": [1, 2, 3], "k": [1, 2, 3], "v": [10, 20, 30]})
RIGHT = pd.DataFrame({"y": [5, 6, 7], "k": [2, 3, 4], "v": [20, 0, 40], "j": [3, 1, 9]})


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize(
    ("left", "right", "options"),
    [
        (LEFT, RIGHT, {}),
        (LEFT, RIGHT, {"on": "k", "indicator": True}),
        (LEFT, RIGHT, {"on": "k", "indicator": "source", "suffixes": ("", "_r")}),
        (LEFT, RIGHT, {"on": ["v", "k"], "suffixes": ("_l", None)}),
        (LEFT, RIGHT, {"left_on": "k", "right_on": "j"}),
        (LEFT, RIGHT, {"left_on": ["k", "x"], "right_on": ["k", "j"]}),
        (LEFT.set_index("k"), RIGHT, {"on": "k"}),
        (LEFT, RIGHT.set_index("k"), {"on": "k"}),
        (LEFT, RIGHT.set_index("k"), {"left_on": "x", "right_index": True}),
        (LEFT, RIGHT.set_index("j"), {"left_on": "k", "right_index": True}),
        (LEFT.set_index("k"), RIGHT, {"left_index": True, "right_on": "j"}),
    ],
)
def test_columns_follow_pandas(left, right, options, how):
    expected = left.merge(right, how=how, **options)
    found = djoin.join(cut(left, 2), right, how=how, **options).compute()
    assert list(found.columns) == list(expected.columns)
    assert rows(found) == rows(expected)


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("levels", [["k"], ["k", "v"]])
def test_index_to_index_is_indexed_by_the_key(how, levels):
    left, right = LEFT.set_index(levels), RIGHT.set_index(levels)
    expected = left.merge(right, how=how, left_index=True, right_index=True)
    for options in ({"left_index": True, "right_index": True}, {"on": levels}):
        found = djoin.join(left, right, how=how, **options).compute()
        assert found.index.names == levels
        assert rows(found.reset_index()) == rows(expected.reset_index())


def test_a_semi_join_from_an_index_keeps_the_key_as_a_column():
    result = djoin.join(LEFT.set_index("k"), RIGHT, left_index=True, right_on="j", how="semi")
    assert rows(result, "k", "x") == Counter([(1, 1), (3, 3)])
    assert list(result.columns) == ["k", "x", "v"]


@pytest.mark.parametrize("how", HOWS)
def test_dtypes_depend_on_how_alone(how):
    result = djoin.join(LEFT[["k", "x"]], LEFT[["k", "v"]], how=how).compute()
    assert result.k.dtype == "int64"
    assert result.x.dtype == ("Int64" if how in ("right", "outer") else "int64")
    if "v" in result:
        assert result.v.dtype == ("Int64" if how in ("left", "outer") else "int64")


@pytest.mark.parametrize(("side", "how"), [("right", "left"), ("left", "right"), ("left", "inner")])
def test_a_broadcast_keeps_the_other_sides_order(side, how):
    stream = dd.from_pandas(pd.DataFrame({"k": [5, 1, 4, 1, 2, 3], "n": range(6)}), 3)
    held = keyed([1, 2, 3, 4, 5], 2)
    sides = (stream, held) if side == "right" else (held, stream)
    assert djoin.join(*sides, how=how, broadcast=side).compute().n.tolist() == list(range(6))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_unknown_categories_of_numbers_concatenate(strategy):
    left = keyed([1, 2], 2, c=[7, 8]).astype({"c": "category"})
    result = join_by(strategy, left, keyed(range(2, 9), 3), how="outer")
    assert rows(result.compute(), "c") == Counter([(7,), (8,), *[(None,)] * 6])


def test_integers_that_have_no_nullable_dtype_become_objects():
    big = 2**53 + 1
    columns = {
        "s": pd.arrays.SparseArray([big]),
        "i": pd.arrays.IntervalArray.from_breaks([0, big]),
    }
    result = djoin.join(keyed([1, 2]), pd.DataFrame({"k": [1], **columns}), how="left")
    assert rows(result) == Counter([(1, big, pd.Interval(0, big)), (2, None, None)])
