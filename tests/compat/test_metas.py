"""The metas that djoin works out from dtypes, against those that Dask finds by running a step."""

import datetime as dt
from decimal import Decimal
from itertools import product

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import djoin
from djoin.compat.operations import metas

NUMBERS = ["int8", "int32", "int64", "uint8", "uint64", "float32", "float64"]
NUMBERS += ["Int16", "Int64", "UInt32", "Float32", "Float64"]
COLUMNS = {name: pd.array([1, 2], name) for name in NUMBERS} | {
    "bool": [True, False],
    "text": pd.array(["a", "b"], "str"),
    "string": pd.array(["a", "b"], "string"),
    "category": pd.Categorical(["a", "b"]),
    "time": np.array([1, 2], "M8[ms]"),
    "zoned": pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
    "arrow": pd.array([1, 2], pd.ArrowDtype(pa.int32())),
    "decimal": pd.array([Decimal(1), Decimal(2)], pd.ArrowDtype(pa.decimal128(9, 2))),
    "date": pd.array([dt.date(2020, 1, 1)] * 2, pd.ArrowDtype(pa.date32())),
}
FUNCTIONS = ["count", "size", "sum", "mean", "min", "max", "var"]


@pytest.fixture(scope="module")
def frames():
    """A frame of djoin's, and one of Dask's alone that has the same meta."""
    table = pd.DataFrame(COLUMNS | {"k": [1, 2]})
    ours = djoin.join(table, table[["k"]], on="k")
    with dask.config.set({"dataframe.convert-string": False}):
        return ours, dd.from_map(lambda _: table, [0], meta=ours._meta)


def outcome(step, frame):
    try:
        return step(frame)._meta
    except (TypeError, ValueError, KeyError, NotImplementedError) as error:
        return type(error)


def require_same_meta(step, frames):
    found, expected = (outcome(step, frame) for frame in frames)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(
            found, expected, check_index_type=True, check_column_type=True
        )
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, check_index_type=True)
    else:
        assert found is expected


@pytest.mark.parametrize("label", COLUMNS)
def test_a_total_has_dasks_dtype(frames, label):
    # djoin mends Dask's mean of decimals, which raises.
    for function in (x for x in FUNCTIONS if (x, label) != ("mean", "decimal")):
        require_same_meta(lambda x, f=function: x.groupby("k").agg({label: f}), frames)
        require_same_meta(lambda x, f=function: getattr(x.groupby("k")[label], f)(), frames)


@pytest.mark.parametrize("key", COLUMNS)
def test_a_key_has_dasks_dtype(frames, key):
    for by, dropna in product([key, ["text", key], [key, key]], [True, False]):
        require_same_meta(lambda x, by=by, d=dropna: x.groupby(by, dropna=d).k.sum(), frames)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x.groupby(["k", "text"]).agg(a=("int32", "sum"), b=("Int64", "count")),
        lambda x: x.groupby("k").agg({"int32": ["sum", "mean"], "float64": "max"}),
        lambda x: x.groupby("k").agg({"int32": ["sum", "mean"]})[[("int32", "mean")]],
        lambda x: x.groupby("k").agg({"int32": ["sum", "mean"]})[["int32"]],
        lambda x: x.groupby("k").agg({"int32": ["sum", "mean"]})["int32"],
        lambda x: x.groupby("k").agg({"k": "sum"}),
        lambda x: x.groupby("k").agg({"absent": "sum"}),
        lambda x: x.groupby("k").agg({"int32": np.sum}),
        lambda x: x.groupby("k")["int32"].agg(["sum", "min"]),
        lambda x: x.groupby("k")[["float64", "int32"]].sum(),
        lambda x: x.groupby("k")[["float64", "int32"]].mean(),
        lambda x: x.groupby("k")[["int32"]].count(),
        lambda x: x.groupby("k")[["text", "int32"]].max(numeric_only=True),
        lambda x: x.groupby("k")[["k", "int32"]].sum(),
        lambda x: x.groupby(x.k % 2).int32.sum(),
        lambda x: x[["k", "int32"]].groupby("k").sum(),
        lambda x: x[["text", "k", "Int64"]],
        lambda x: x[["k", "k"]],
        lambda x: x[["k", "k"]][["k"]],
        lambda x: x[["k", "absent"]],
        lambda x: x[[]],
        lambda x: x["absent"],
        lambda x: x.assign(twice=x.k * 2),
    ],
)
def test_a_step_has_dasks_meta(frames, step):
    require_same_meta(step, frames)


def test_a_common_groupby_runs_on_no_made_up_rows(frames):
    step = frames[0].groupby(["k", "text"]).agg({"Int64": ["sum", "count"]}).expr
    meta = metas.of_groupby(pytest.fail, step)
    assert meta.dtypes.to_dict() == {("Int64", "sum"): "Int64", ("Int64", "count"): "Int64"}
