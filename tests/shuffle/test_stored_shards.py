"""What the storage exchange writes comes back exactly, or is refused."""

import datetime as dt
import pickle
import sys
from collections import OrderedDict
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from djoin.kernels.columns.arrays import from_pandas, objects
from djoin.kernels.columns.batch import Batch
from djoin.plan.storable import is_storable
from djoin.shuffle.exchange.blocks import Block
from djoin.shuffle.exchange.serialization import concat_bytes
from djoin.shuffle.exchange.storage.arrow_shards import decode, encode

PARIS = ZoneInfo("Europe/Paris")
VALUES = [
    *(None, True, 1, -(2**64), 2**4000, 1.0, -0.0, float("nan"), 1 + 2j, Fraction(1, 3)),
    *("", "é\0", "\ud83d\ude00", "😀", b"\xff", bytearray(b"a"), UUID(int=7)),
    *(Decimal("1.10"), Decimal("-0E+3"), Decimal("NaN")),
    *([], ["bytes", "a"], (1, [2.0, ()]), {1: {"a": None}, (): b""}, {1}, frozenset({"a"})),
    *(dt.date.min, dt.time(1, 2, 3, 4), dt.datetime.max, dt.timedelta.min),
    dt.datetime(2021, 10, 31, 2, 30, fold=1, tzinfo=PARIS),
    dt.datetime(2000, 1, 1, tzinfo=dt.UTC),
    dt.time(1, tzinfo=dt.timezone(dt.timedelta(hours=-3), "BRT")),
    *(pd.NA, pd.NaT, pd.Timestamp(1), pd.Timestamp("2021-10-31 01:30Z").tz_convert(PARIS)),
    *(pd.Timedelta(1), pd.Period("2024Q1"), pd.Interval(0, 1.5, "both")),
    *(np.int8(1), np.float64(1), np.float16(0.1), np.bool_(True), np.str_("a"), np.str_("")),
    *(np.datetime64("2024-01"), np.arange(6).reshape(2, 3).T, objects([[1], "a"])),
]
TIMES = pd.to_datetime(["2024-03-30", "2024-03-31", "2024-04-02"]).tz_localize("Europe/Paris")
CATEGORIES = [
    pd.Index([2**53 + 1, 0, 1]),
    pd.Index([2**64 - 1, 0, 1], "UInt64"),
    pd.Index([True, False]),
    pd.Index([0.5, 1], "float32"),
    pd.Index(["b", "a"], "str"),
    pd.Index(["b", "a"], "string[python]"),
    pd.Index(["b", "a"], pd.ArrowDtype(pa.string())),
    pd.Index([Decimal("1.10")], pd.ArrowDtype(pa.decimal128(5, 2))),
    pd.Index([1, "a", (1, 2)], object),
    pd.Index([], object),
    TIMES,
    TIMES.tz_localize(None).as_unit("s"),
    pd.period_range("2024-01", periods=2, freq="M"),
    pd.interval_range(0, 3),
]
ARRAYS = [
    *(pd.Categorical.from_codes([len(x) - 1, -1], x, ordered=len(x) == 2) for x in CATEGORIES),
    pd.array([pd.Period("2024-01"), None]),
    pd.array([pd.Interval(0.5, 1), None]),
    pd.arrays.IntervalArray.from_breaks(TIMES, "left"),
    pd.arrays.SparseArray([0, 2**53 + 1, 0]),
    pd.arrays.SparseArray([np.nan, 1.5]),
    np.array([1j, np.nan]),
    np.array([0.1], "float16"),
]


def encoded(rows):
    return concat_bytes(encode(*Block.split(rows, 0, 1, to_all=True)))


def stored(column):
    return decode(encoded(Batch([column], len(column)))).rows.columns[0]


def test_objects_keep_their_type_and_value():
    for value, found in zip(VALUES, stored(objects(VALUES)), strict=True):
        assert (type(found), repr(found)) == (type(value), repr(value))


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.dtype))
def test_arrays_that_arrow_doesnt_hold(array):
    column = from_pandas(pd.Series(array))
    pd.testing.assert_series_equal(pd.Series(stored(column)), pd.Series(array), check_exact=True)


def test_arrow_columns_of_any_shape():
    numbers = pa.array(np.arange(100_000))
    words = [pa.array(x).dictionary_encode() for x in (["a", None], ["b"])]
    lists = pa.array([[None], None, [], [None, None]])
    uuids = pa.array([bytes(16)], pa.binary(16)).cast(pa.uuid())
    for column in (numbers[10:20], numbers[:0], pa.chunked_array(words), lists[1:], uuids):
        found = stored(column)
        assert (found.type, found.to_pylist()) == (column.type, column.to_pylist())
    assert len(encoded(Batch([numbers[10:20]], 10))) < 1000
    assert len(decode(encoded(Batch([], 7))).rows) == 7


class Name(str):
    pass


class Unregistered(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "unregistered")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (objects([[Name("a")]]), "type .*Name"),
        (objects([OrderedDict()]), "collections.OrderedDict"),
        (objects([np.zeros(1, "i4,O")]), "the dtype"),
        (pd.Categorical([range(3), range(4)]), "builtins.range"),
        (pa.ExtensionArray.from_storage(Unregistered(), pa.array([1])), "isn't registered"),
    ],
)
def test_anything_else_is_refused_and_never_chosen(column, cause):
    with pytest.raises(djoin.InputError, match=cause):
        stored(column)
    assert not is_storable(pd.ArrowDtype(column.type) if hasattr(column, "type") else column.dtype)


def test_no_pickle_is_made_or_read():
    called = set()

    def watch(frame, event, function):
        called.add(function.__module__ if event == "c_call" else frame.f_globals.get("__name__"))

    def modules_that_run(job):
        """Only on this thread: the shared cluster's client goes on using pickle on its own."""
        called.clear()
        sys.setprofile(watch)
        try:
            job()
        finally:
            sys.setprofile(None)
        return {name for name in called if "pickle" in (name or "")}

    assert modules_that_run(lambda: pickle.loads(pickle.dumps(1)))
    assert not modules_that_run(lambda: [stored(x) for x in (objects(VALUES), *ARRAYS)])
