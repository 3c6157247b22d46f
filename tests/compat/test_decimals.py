"""Dask's usual steps work above a join or a read that has decimals of any precision and scale."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask import dataframe as dd

import djoin
from tests.support import cut, in_turns, rows

pytestmark = pytest.mark.slow

RIGHT = pd.DataFrame({"k": range(3), "w": [5, 3, 1]})
TYPES = [(1, 0), (1, 1), (3, 3), (9, 2), (38, 0), (38, 38), (39, 39), (76, 0), (76, 76)]


def table(precision, scale):
    """Twelve rows with a null, and with the type's largest and smallest values."""
    most = 10**precision - 1
    values = [Decimal(f"{units}e{-scale}") for units in (most, -most, 0, 1, 2)]
    type_ = (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    amounts = pd.arrays.ArrowExtensionArray(pa.array([*values, None] * 2, type_))
    return pd.DataFrame({"k": np.arange(12) % 3, "id": range(12), "d": amounts})


def library(frame):
    return dd if isinstance(frame, dd.DataFrame) else pd


STEPS = {
    "len": len,
    "count": lambda f: f.count().to_frame("n"),
    "group by another": lambda f: f.dropna(subset=["k"]).groupby("k").id.sum().reset_index(),
    "group by two": lambda f: f.groupby(["k", "d"]).size().reset_index(),
    "group by it": lambda f: f.groupby("d").id.max().reset_index(),
    "extremes of groups": lambda f: f.groupby("k").agg({"d": "max", "id": "min"}).reset_index(),
    "sums of groups": lambda f: f[f.id % 6 > 1].groupby("k").d.sum().reset_index(),
    "max": lambda f: f.d.max(),
    "nunique": lambda f: f.d.nunique(),
    "value_counts": lambda f: f.d.value_counts().reset_index(),
    "drop_duplicates": lambda f: f[["d"]].drop_duplicates(),
    "filter": lambda f: f[f.d > f.d.min()],
    "sort": lambda f: f.sort_values("d").dropna(),
    "top": lambda f: f.sort_values(["d", "id"]).head(5),
    "set_index": lambda f: f.set_index("id").reset_index(),
    "concat": lambda f: library(f).concat([f, f]),
    "merge": lambda f: f.merge(f[["id", "d"]], on="id"),
    "map_partitions": lambda f: f.map_partitions(pd.DataFrame.copy) if library(f) is dd else f,
}


def check(step, lazy, frame):
    found, expected = STEPS[step](lazy), STEPS[step](frame)
    found = found.persist().compute() if hasattr(found, "compute") else found
    if np.ndim(expected) == 0:
        assert found == expected
    else:
        assert rows(found) == rows(expected)
        assert list(found.dtypes) == list(expected.dtypes)


@pytest.mark.parametrize(("step", "type_"), in_turns(2, STEPS, TYPES))
def test_a_step_above_a_join(step, type_):
    left = table(*type_)
    check(step, djoin.join(cut(left, 3), RIGHT, "k"), left.merge(RIGHT))


@pytest.mark.parametrize("precision", range(1, 77))
def test_every_precision_from_a_file(precision, tmp_path):
    for scale in {0, precision - 1, precision}:
        frame, path = table(precision, scale), tmp_path / f"{scale}.parquet"
        frame.to_parquet(path)
        for step in "len", "group by it":
            check(step, djoin.read(path), frame)


@pytest.mark.parametrize("type_", [pa.decimal128(2, 5), pa.decimal128(3, -2), pa.decimal32(3, 3)])
def test_an_unusual_type(type_):
    units = pa.array([1, 2, 3], pa.decimal32(3) if type_.bit_width == 32 else pa.decimal128(3))
    left = RIGHT[["k"]].assign(d=pd.arrays.ArrowExtensionArray(units.view(type_)))
    assert len(djoin.join(left, RIGHT, "k")) == 3


@pytest.mark.parametrize(("step", "type_"), in_turns(2, STEPS, [(3, 3), (76, 76)]))
def test_a_step_on_workers(client, step, type_):
    left = table(*type_)
    check(step, djoin.join(cut(left, 3), RIGHT, "k"), left.merge(RIGHT))
