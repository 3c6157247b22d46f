"""The order and the strategies of a pipeline's joins, and how ``explain`` shows them."""

import pickle
from functools import reduce

import dask
import numpy as np
import pandas as pd
import pytest

import djoin
from djoin.compat.expr import DjoinExpr
from tests.support import keyed, rows

NO_BROADCASTS = {"djoin.broadcast-fraction": 0}


def chain(shop, order, **last_options):
    *first, last = (getattr(shop, name) for name in order.split())
    return djoin.join(reduce(djoin.join, first), last, **last_options)


def shuffled_bytes(result, **options):
    with djoin.track(**options) as run:
        found = result.compute()
    return found, sum(counters["shuffled_bytes"] for counters in run.counters.values())


@pytest.mark.parametrize(
    "order",
    ["sales stores regions items", "regions stores sales items", "items sales stores regions"],
)
def test_every_written_order_gets_one_plan(shop, order):
    wide = chain(shop, order)
    total = wide[wide.brand == "b3"].groupby("country").qty.sum()
    tree = str(djoin.explain(total)).partition("pipeline")[2]
    joins = [
        line.split(" on ")[1].split(":")[0] for line in tree.splitlines() if " join on " in line
    ]
    assert joins == ["region", "store", "item"]  # The filtered table is joined first.
    assert tree.count("fused") == 4
    expected = shop.wide[shop.wide.brand == "b3"].groupby("country").qty.sum()
    pd.testing.assert_series_equal(total.compute().sort_index(), expected)


@pytest.mark.parametrize(
    "pin",
    [
        {"strategy": "shuffle"},
        {"broadcast": "right"},
        {"npartitions": 8},
        {"validate": "m:1"},
        {"partitioner": djoin.HashPartitioner(3)},
    ],
    ids=lambda pin: next(iter(pin)),
)
def test_a_join_with_options_stays_where_it_was_written(shop, pin):
    wide = chain(shop, "sales stores regions items", **pin)
    total = wide[wide.brand == "b3"].qty.sum()
    tree = str(djoin.explain(total)).partition("pipeline")[2]
    assert " on item" in next(line for line in tree.splitlines() if " join on " in line)
    assert total.compute() == shop.wide[shop.wide.brand == "b3"].qty.sum()


def test_a_join_that_multiplies_rows_waits_for_its_other_key():
    """Written first, customers and suppliers of one nation would make 400 rows of each sale."""
    customers = pd.DataFrame({"customer": range(800), "nation": np.arange(800) % 2})
    suppliers = pd.DataFrame({"supplier": range(10), "nation": np.arange(10) % 2})
    orders = pd.DataFrame({"order": range(1000), "customer": np.arange(1000) % 800})
    sales = pd.DataFrame({"order": np.arange(4000) % 1000, "supplier": np.arange(4000) // 400})
    tables = [customers, suppliers, sales, orders]
    with djoin.track(reorder=True) as run:
        assert len(reduce(djoin.join, tables)) == len(reduce(pd.merge, tables)) == 2000
    assert max(counters["output_rows"] for counters in run.counters.values()) <= 4000


def test_validate_sees_rows_that_a_later_join_would_drop(shop):
    twice = pd.DataFrame({"store": [1, 2, 49, 49], "kind": [0, 0, 1, 1]})
    checked = djoin.join(shop.sales, twice, validate="m:1")
    later = djoin.join(checked, pd.DataFrame({"store": [1]}))
    with pytest.raises(djoin.ValidationError):
        later[later.kind == 0].qty.sum().compute()


def test_a_large_table_that_meets_a_small_join_keeps_its_partitions(shop):
    wide = djoin.join(djoin.join(shop.regions, shop.stores), shop.sales)
    assert wide.npartitions == 8
    assert list(wide.map_partitions(len).compute()) == [1000] * 8


def test_a_result_that_may_be_large_is_not_broadcast():
    """Its estimate is 300 rows, but it has 90,000."""
    same = pd.DataFrame({"k": ["a"] * 300, "v": range(300)})
    with dask.config.set({"djoin.broadcast-fraction": 2e-6}):
        squared = djoin.join(same, same, "k")
        result = djoin.join(keyed(range(4), 2).rename(columns={"k": "v_x"}), squared, "v_x")
        assert [plan.strategy for plan in djoin.explain(result).joins] == ["broadcast", "shuffle"]
        assert len(result) == 1200


def test_a_selection_can_make_a_side_small_enough_to_broadcast():
    wide = pd.DataFrame({"k": range(2000), "v": 1, "note": "x" * 1000})
    with dask.config.set({"djoin.broadcast-fraction": 2e-5}):
        result = djoin.join(keyed(range(9), 3), wide)
        assert djoin.explain(result).strategy == "shuffle"
        assert djoin.explain(result.v.sum()).strategy == "broadcast"
        narrow = result[["v"]]
        assert len(dask.compute(*narrow.to_delayed())) == narrow.npartitions == result.npartitions
        assert narrow.v.sum().compute() == 9


def test_filters_travel_before_anything_is_shuffled(shop):
    with dask.config.set(NO_BROADCASTS):
        wide = chain(shop, "sales items stores regions")
        total = wide[(wide.country == "C") & (wide.brand == "b3")].qty.sum()
    (ours, few), (written, many) = (shuffled_bytes(total, reorder=x) for x in (True, False))
    assert ours == written == shop.wide.query("country == 'C' and brand == 'b3'").qty.sum()
    assert few * 5 < many


@pytest.mark.parametrize("exchange", ["tasks", "p2p"])
def test_tables_that_are_joined_on_one_key_move_once(shop, exchange, client):
    prices = pd.DataFrame({"item": range(420), "price": np.arange(420) % 7})
    with dask.config.set({**NO_BROADCASTS, "djoin.exchange": exchange}):
        wide = djoin.join(djoin.join(shop.sales, shop.items, how="left"), prices, how="left")
    with djoin.track() as run:
        total = wide.price.sum().compute()
    assert total == shop.frames["sales"].merge(prices).price.sum()
    assert [counters["shuffled_rows"] for counters in run.counters.values()] == [8400, 420]


def test_explain_lists_every_join_in_order_of_creation(shop):
    places = djoin.join(shop.stores, shop.regions, how="left", strategy="shuffle")
    wide = djoin.join(djoin.join(shop.sales, shop.items).map_partitions(lambda part: part), places)
    for result in (wide, wide.qty, wide.qty.sum(), wide.groupby("brand").qty.max().nlargest(2)):
        plan = djoin.explain(result)
        titles = [str(join).partition(":")[0] for join in plan.joins]
        assert titles == ["left join on region", "inner join on item", "inner join on store"]
        assert plan.joins[0].strategy == "shuffle"
        assert plan.strategy == plan.joins[-1].strategy


def test_explain_shows_filters_as_text(shop):
    wide = djoin.join(shop.sales, shop.items)
    plan = djoin.explain(wide[(wide.brand == "<b>") & (wide.day > 5)])
    assert "filter brand == '<b>'" in str(plan)
    assert "read sales: 8 partitions, skips 6 files" in str(plan)
    assert "filter item by item of items" in str(plan)
    assert "&lt;b&gt;" in plan._repr_html_()
    assert "== '<b>'" not in plan._repr_html_()


def test_a_lazy_pipeline_can_be_pickled(shop):
    wide = chain(shop, "sales stores regions items")
    total = wide[wide.day == 2].groupby("brand").qty.sum()
    expected = shop.wide[shop.wide.day == 2].groupby("brand").qty.sum()
    pd.testing.assert_series_equal(
        pickle.loads(pickle.dumps(total)).compute().sort_index(), expected
    )


@pytest.mark.parametrize("between", ["filter", "any step"])
def test_planning_work_is_linear_in_the_chain(between, monkeypatch):
    """Counted in expressions made, which grew exponentially."""
    made, create = [], DjoinExpr.__new__

    def work(length):
        result = pd.DataFrame({"k": range(9)})
        for i in range(length):
            result = djoin.join(result, pd.DataFrame({"k": range(9), f"v{i}": range(9)}))
            values = result[f"v{i}"]
            result = result[(values if between == "filter" else values.clip(0, 9)) != i % 3]
        made.clear()
        assert rows(result[["k"]].compute()) == rows(pd.DataFrame({"k": range(3, 9)}))
        return len(made)

    monkeypatch.setattr(
        DjoinExpr, "__new__", lambda *args, **kw: made.append(0) or create(*args, **kw)
    )
    assert work(12) <= 2.5 * work(6)
