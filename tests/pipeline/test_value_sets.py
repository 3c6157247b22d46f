"""``isin`` of a long list keeps pandas' rows, and costs what a semi join does."""

import dask
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.compat.row_operations import RowOperation, listed_values
from djoin.plan.scalar import value_sets
from djoin.plan.scalar.expressions import ColumnRef, FunctionCall
from tests.scalar.tables import drawn, in_batches, translator_of
from tests.support import cut, parquet_reads, rows

FRAME = drawn(0)
MANY = range(-2, 3000, 3)
WORDS = ["ash", "", *map(str, MANY)]
DAYS = pd.date_range("2024-02-29", periods=1200, unit="us")
CONTAINERS = [list, set, pd.Series, pd.Index, pd.array, lambda x: np.array(x, object)]


def is_in(label, values):
    column = ColumnRef(label, FRAME[label].dtype)
    operation = RowOperation("isin", pd.Series.isin, (column, listed_values(values)))
    found = translator_of(FRAME).call(operation)
    assert isinstance(found, FunctionCall)
    expected = FRAME[label].isin(values)
    pd.testing.assert_series_equal(in_batches(found, FRAME), expected, check_names=False)
    return isinstance(found.args[1], value_sets.ValueSet)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("label", ["i", "small", "n", "a", "s", "two words"])
def test_a_long_list_matches_as_in_pandas(label, container):
    values = WORDS if label in ("s", "two words") else list(MANY)
    assert is_in(label, container(values))
    for null in None, pd.NA:
        is_in(label, container([*values, null]))


def test_floats_and_times_are_hashed_only_in_the_columns_own_type():
    assert is_in("x", np.array([0.0, np.nan, 1.5, *MANY]))
    assert is_in("t", DAYS)
    assert is_in("t", DAYS.insert(0, pd.NaT))
    assert is_in("z", DAYS.tz_localize("Asia/Tokyo").tz_convert("UTC"))
    assert not is_in("t", DAYS.tz_localize("UTC"))
    assert not is_in("i", np.array([*MANY, 0.5]))
    assert not is_in("s", ["ash", *MANY])


def test_the_set_is_built_once_and_skips_files(tmp_path, monkeypatch):
    for i in range(8):
        pd.DataFrame({"k": np.arange(2000) + 2000 * i}).to_parquet(tmp_path / f"{i}.parquet")
    built, table = [], value_sets.HashTable.__init__
    monkeypatch.setattr(value_sets.HashTable, "__init__", lambda *x: built.append(table(*x)))
    with dask.config.set({"djoin.partition-size": "20 KiB"}):
        reads, frame = parquet_reads(monkeypatch), djoin.read(tmp_path)
    assert frame.npartitions == 8
    wanted = pd.Series(range(4001, 10_000, 2))
    assert frame[frame.k.isin(wanted)].k.compute().tolist() == wanted.tolist()
    assert (len(built), sum(map(len, reads))) == (1, 6000)


def test_a_cluster_gets_the_values_in_one_task(client):
    left, right = pd.DataFrame({"k": range(400)}), pd.DataFrame({"k": range(400), "v": 50})
    wide = djoin.join(cut(left, 4), right)
    wanted = pd.Series(range(100, 50_000))
    found = wide[(wide.k + wide.v).isin(wanted)].optimize()
    assert sum("djoin-values" in str(key) for key in found.dask) == 1
    assert len(found.compute()) == 350


def one_partition(series):
    return series.repartition(npartitions=1) if hasattr(series, "dask") else series


LAZY = {
    "in": lambda f, items: f[f.item.isin(one_partition(items[items.brand == "b1"].item))],
    "not in": lambda f, items: f.loc[~f.item.isin(one_partition(items.item)) & (f.day > 2)],
    "or": lambda f, items: f[f.item.isin(one_partition(items.item * 7)) | (f.region == 1)],
    "none": lambda f, items: f[f.day.isin(one_partition(items[items.item < 0].item))],
    "its own": lambda f, items: f[f.store.isin(one_partition(f[f.item == 3].store))],
    "a total": lambda f, items: f[f.qty.isin(one_partition(items.groupby("brand").item.min()))],
}


@pytest.mark.parametrize("where", ["threads", "cluster"])
@pytest.mark.parametrize("name", LAZY)
def test_a_filter_by_a_lazy_column_stays_in_its_pipeline(shop, name, where, request):
    if where == "cluster":
        request.getfixturevalue("client")
    kept = LAZY[name](djoin.join(shop.sales, shop.stores), shop.items)
    total = djoin.join(kept, shop.regions).groupby("country").qty.sum()
    assert "isin(computed values)" in str(djoin.explain(total))
    frames = shop.frames
    expected = LAZY[name](frames["sales"].merge(frames["stores"]), frames["items"])
    assert rows(kept.compute()) == rows(expected)
    expected = expected.merge(frames["regions"]).groupby("country").qty.sum()
    assert total.compute().to_dict() == expected.to_dict()


@pytest.mark.parametrize("label", ["i", "x", "n", "s", "t"])
def test_a_lazy_column_matches_nulls_as_in_pandas(label, tmp_path):
    FRAME.to_parquet(tmp_path / "all.parquet")
    frame = djoin.read(tmp_path / "all.parquet")
    whole = frame.compute()
    for step in (
        lambda f: f[f[label].isin(f[f.i != 7][label])],
        lambda f: f.assign(found=f[label].isin(f[f.i != 7][label])),
    ):
        assert rows(step(frame).compute()) == rows(step(whole))
