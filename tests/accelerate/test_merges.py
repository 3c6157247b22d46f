"""Merges under ``accelerate`` give what Dask's own do, but for the values that Dask would lose."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.accelerate.conftest import in_order

pytestmark = pytest.mark.filterwarnings("ignore:Merging dataframes")

SALES = pd.DataFrame(
    {
        "item": [1, 2, 3, 4, 1, 2, 3, 9],
        "shop": ["a", None, "b", "a", None, "c", "b", "a"],
        "qty": np.arange(8, dtype="int32"),
        "paid": [True, False] * 4,
    }
)
ITEMS = pd.DataFrame(
    {
        "item": [1, 2, 3, 7],
        "shop": ["a", None, "b", "z"],
        "stock": [10, 20, 30, 40],
        "sold": [True, False, True, True],
    }
)
HOWS = ["inner", "left", "right", "outer", "leftsemi"]
LARGE = 2**53 + 1


def sales(count=3):
    return dd.from_pandas(SALES, count)


def items(count=2):
    return dd.from_pandas(ITEMS, count)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("on", ["item", "shop", ["item", "shop"], None])
def test_every_how(same, how, on):
    same(lambda: sales().merge(items(), how, on))


@pytest.mark.parametrize("how", HOWS[:4])
@pytest.mark.parametrize("count", [1, 2])
def test_indexes_keep_their_divisions_and_order(same, how, count):
    def job():
        left, right = (dd.from_pandas(x.set_index("item"), count) for x in (SALES, ITEMS))
        return left.join(right, how=how, rsuffix="_item")

    lazy = same(job, ordered=True)
    assert lazy.divisions == job().divisions or lazy.npartitions == job().npartitions == 1


@pytest.mark.parametrize(
    "job",
    [
        lambda: sales().merge(items(), "outer", "item", suffixes=("", "_2"), indicator="from"),
        lambda: sales().merge(ITEMS, "left", "item"),
        lambda: dd.merge(SALES, items(), "right", "item"),
        lambda: sales().merge(items().set_index("item"), left_on="item", right_index=True),
        lambda: sales().join(items().set_index("item").stock, on="item"),
        lambda: sales()[["qty"]].join([items()[["stock"]], items(1)[["sold"]]], how="outer"),
        lambda: sales().merge(items().astype({"item": "int8"}), "outer", "item"),
        lambda: sales().merge(items().astype({"item": float}), "left", "item"),
        lambda: sales().categorize("shop").merge(items().categorize("shop"), on="shop"),
    ],
)
def test_other_arguments(same, job):
    same(job)


def test_missing_objects_are_nan_and_stored_ones_stay_none(same):
    with dask.config.set({"dataframe.convert-string": False}):
        right = ITEMS.assign(tags=pd.Series([("x",), None, ("y",), None], dtype=object))
        same(lambda: sales(1).merge(right, "left", "item"))


@pytest.mark.parametrize("everything_matches", [False, True])
@pytest.mark.parametrize(
    "then",
    [
        lambda f: f,
        lambda f: f[f.stock != 10],
        lambda f: f.assign(stock=f.stock.fillna(0)),
        lambda f: f.assign(worth=f.stock * f.qty, none=f.stock.isna()),
        lambda f: f.assign(stock=f.stock.where(f.qty > 1), other=f.stock.mask(f.paid, 0.5)),
        lambda f: f.assign(text=f.stock.astype(str)),
        lambda f: f.assign(stock=f.stock.fillna(0).astype("int16")),
        lambda f: f.groupby("paid").stock.agg(["sum", "min", "count", "mean"]),
        lambda f: f.fillna({"stock": 0.5}).groupby("paid").stock.sum(),
        lambda f: f.assign(stock=f.stock.fillna(f.stock.mean())).groupby("paid").stock.sum(),
        lambda f: f.assign(stock=f.stock.fillna(f.stock.mean())).merge(ITEMS[["item"]], "left"),
        lambda f: f[["stock", "qty"]].fillna(0.25).sum(),
        lambda f: dd.concat([f[["stock"]], f[["qty"]].rename(columns={"qty": "stock"})]),
    ],
)
def test_missing_integers_become_floats(same, then, everything_matches):
    left = SALES[SALES.item < 4] if everything_matches else SALES
    same(lambda: then(dd.from_pandas(left, 1).merge(ITEMS, "left", "item")))


def test_integers_stay_integers_once_the_missing_ones_are_gone():
    with djoin.accelerate():
        found = sales().merge(items(), "left", "item").dropna(subset=["stock"]).compute()
    assert (found.stock.dtype, sorted(found.stock)) == ("int64", [10, 10, 20, 20, 30, 30])


def test_a_missing_integer_still_cannot_be_converted():
    with djoin.accelerate():
        merged = sales().merge(items(), "left", "item")
    with pytest.raises(ValueError, match="non-finite"):
        merged.assign(stock=merged.stock.astype("int64")).query("item < 4").compute()


@pytest.mark.parametrize("count", [1, 3, 8])
def test_large_integers_beside_nulls_stay_exact(count):
    right = pd.DataFrame({"item": [1, 2, 3], "id": [LARGE, 5, LARGE + 2]})
    with djoin.accelerate(strict=True):
        merged = sales(count).merge(right, "left")
    expected = [LARGE, 5, LARGE + 2, None, LARGE, 5, LARGE + 2, None]
    for ids in merged.compute().id, merged.id.compute():
        assert [None if pd.isna(x) else x for x in ids] == expected
    assert sorted(merged[merged.id != LARGE].qty.compute()) == [1, 2, 3, 5, 6, 7]
    paid = merged.assign(id=merged.id.where(merged.paid)).compute().id
    assert paid.dropna().tolist() == [LARGE, LARGE + 2] * 2
    assert merged.groupby("item").id.max().compute()[3] == LARGE + 2


@pytest.mark.parametrize(
    ("func", "declared"),
    [
        (lambda x: x / 4, "int64"),
        (lambda x: x * 2, "str"),
        (str, "float64"),
        (lambda x: (x,), "str"),
    ],
)
@pytest.mark.parametrize("hints", [{}, {"broadcast": False}])
def test_a_column_with_a_false_meta_is_carried_as_it_is(func, declared, hints):
    frame = sales().assign(z=lambda f: f.item.apply(func, meta=("z", declared)))
    with djoin.accelerate(strict=True):
        merged = frame.merge(items(), "left", "item", **hints)
    assert sorted(merged.compute().z) == sorted(map(func, SALES.item))


@pytest.mark.parametrize(("func", "declared"), [(str, "int64"), (lambda x: x * 2, "str")])
def test_a_key_with_a_false_meta_is_grouped_as_it_is(same, func, declared):
    def job():
        merged = sales().merge(items(), on="item")
        return merged.assign(z=merged.item.apply(func, meta=("z", declared))).groupby("z").qty.sum()

    same(job)


def test_djoins_own_calls_take_the_result(tmp_path):
    with djoin.accelerate(strict=True):
        merged = sales().merge(items(), "left", "item")[["qty", "stock"]]
    merged = merged.assign(half=merged.stock.fillna(0.5), whole=merged.stock.fillna(0))
    expected = in_order(merged.compute())
    for found in (
        djoin.sort(merged, "half"),
        djoin.partition(merged, "whole", djoin.HashPartitioner(2)),
    ):
        pd.testing.assert_frame_equal(in_order(found.compute()), expected)
    limits = pd.DataFrame({"whole": [0, 10], "most": [5, 3]})
    assert sorted(djoin.join(merged, limits, "whole", condition="qty < most").qty.compute()) == [
        0,
        3,
    ]
    djoin.write(merged[["qty", "stock", "whole"]], tmp_path, on="whole")
    stored = djoin.read(tmp_path).compute().sort_values("qty")
    assert stored.stock.fillna(0).tolist() == stored.whole.tolist() == [10, 20, 30, 0] * 2


def test_a_join_after_dasks_own_merge_drops_its_missing_integers():
    joined = djoin.join(sales().merge(items(), "left", "item"), ITEMS[["item"]], how="left")
    assert len(joined.dropna(subset=["stock"]).compute()) == 6


def test_hints(same):
    def plan(**hints):
        lazy = same(lambda: sales(8).merge(items(2), on="item", **hints))
        return djoin.explain(lazy).strategy, lazy.npartitions

    assert plan(broadcast=True) == plan(shuffle_method="tasks") == ("broadcast", 8)
    assert plan(broadcast=False, npartitions=3) == ("shuffle", 3)
    assert plan(npartitions=5)[1] == 5


def test_dask_does_not_take_the_result_for_shuffled(same):
    def job():
        merged = sales().merge(items(), on="item", broadcast=False)
        return merged.groupby("item").qty.apply(lambda x: x.sum(), meta=("qty", "int64"))

    same(job)
    with djoin.accelerate():
        merged = sales().merge(items(), on="item", broadcast=False, npartitions=3)
    assert len(merged.merge(items(3), on="item", broadcast=False).compute()) == 6


TRADES = pd.DataFrame(
    {"time": [1, 3, 4, 6, 8, 9], "name": ["a", None, "b", "a", None, "c"], "size": range(6)}
)
QUOTES = pd.DataFrame(
    {"time": [0, 2, 2, 4, 5, 7], "name": ["a", None, None, "b", "a", None], "bid": range(6)}
)


@pytest.mark.parametrize("broadcast_fraction", [0.1, 0])
@pytest.mark.parametrize(
    "options",
    [
        {"on": "time"},
        {"on": "time", "by": "name"},
        {"on": "time", "by": "name", "direction": "nearest", "tolerance": 1},
        {"on": "time", "by": "name", "direction": "forward", "allow_exact_matches": False},
    ],
)
def test_merge_asof_gives_pandas_rows(options, broadcast_fraction):
    settings = {"djoin.broadcast-fraction": broadcast_fraction, "dataframe.convert-string": False}
    with dask.config.set(settings), djoin.accelerate(strict=True):
        found = dd.merge_asof(dd.from_pandas(TRADES, 3), dd.from_pandas(QUOTES, 2), **options)
        found = found.compute().sort_values("time", ignore_index=True)
    pd.testing.assert_frame_equal(found, pd.merge_asof(TRADES, QUOTES, **options))


def test_merge_asof_of_indexes(same):
    left, right = (dd.from_pandas(x.set_index("time"), 2) for x in (TRADES, QUOTES))
    same(lambda: dd.merge_asof(left, right, left_index=True, right_index=True), ordered=True)


def test_on_workers(same, client):
    same(
        lambda: (
            sales()
            .merge(items(), "outer", ["item", "shop"], broadcast=False)
            .fillna({"stock": 0.5})
        )
    )
