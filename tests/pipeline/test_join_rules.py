"""Joins that move: never much worse than as written, and also with a condition or null keys."""

import re

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import djoin
from tests.support import rows

BOT = 10**6


def plan_of(frame):
    return str(djoin.explain(frame)).partition("\npipeline")[2]


def written(folder, **frames):
    for name, frame in frames.items():
        frame.to_parquet(folder / f"{name}.parquet")
    return [djoin.read(folder / f"{name}.parquet") for name in frames]


@pytest.mark.parametrize("fraction", [0.15, 0])
@pytest.mark.parametrize("orders_count", [1000, 30_000])
@pytest.mark.parametrize("drop", ["filter", "condition", "join"])
def test_a_join_that_may_multiply_waits_for_what_drops_a_bot(
    tmp_path, drop, orders_count, fraction
):
    users = np.where(np.arange(20_000) < 300, BOT, np.arange(20_000) % 5000)
    clicks = pd.DataFrame({"user": users, "page": np.where(users == BOT, 0, 1 + users % 99)})
    clicks["seconds"] = np.where(users == BOT, 0, 9)
    pages = pd.DataFrame({"page": range(100), "least": 5, "kind": np.arange(100) % 100})
    buyers = np.where(np.arange(orders_count) < 500, BOT, np.arange(orders_count))
    orders = pd.DataFrame({"user": buyers, "total": np.arange(orders_count) % 4})
    clicks, pages, orders = written(tmp_path, clicks=clicks, pages=pages, orders=orders)
    with dask.config.set({"djoin.broadcast-fraction": fraction}):
        condition = "seconds > least" if drop == "condition" else None
        pages = pages[pages.kind > 0] if drop == "join" else pages
        seen = djoin.join(clicks, pages, on="page", condition=condition)
        seen = seen[seen.seconds > seen.least] if drop == "filter" else seen
        with djoin.track(reorder=True) as run:
            count = len(djoin.join(seen, orders[orders.total < 1], on="user"))
    assert 0 < count < 20_000
    assert max(counters["output_rows"] for counters in run.counters.values()) <= 20_000


def test_a_join_with_a_condition_moves(shop):
    first = djoin.join(shop.sales, shop.stores, on="store", condition="qty + day > region")
    total = djoin.join(first, shop.items[shop.items.item < 5], on="item").groupby("brand").qty.sum()
    assert re.search(r"on store.*moved.*\n.*on item", plan_of(total))
    wide = shop.wide.query("qty + day > region and item < 5")
    assert total.compute().to_dict() == wide.groupby("brand").qty.sum().to_dict()


def test_a_join_whose_condition_may_fail_stays(shop):
    first = djoin.join(shop.sales, shop.stores, on="store", condition=lambda x: x.qty > x.region)
    total = djoin.join(first, shop.items[shop.items.item < 5], on="item").groupby("brand").qty.sum()
    assert "moved" not in plan_of(total)


def test_a_conditions_one_sided_parts_filter_and_skip_files(shop):
    condition = "day >= 6 and region % 2 == 0 and qty > region"
    plan = plan_of(djoin.join(shop.sales, shop.stores, on="store", condition=condition))
    assert all(x in plan for x in ("skips 6 files", "filter day >= 6", "filter region % 2 == 0"))
    outer = djoin.join(shop.sales, shop.stores, on="store", how="left", condition=condition)
    assert "filter day" not in plan_of(outer)
    assert "filter region" in plan_of(outer)


def test_a_part_that_may_fail_sees_only_rows_that_have_a_pair():
    left = pd.DataFrame({"k": [1, 2], "day": ["2026-01-01", "1/2/2026"]})
    assert len(djoin.join(left, pd.DataFrame({"k": [1]}), "k", condition="day < '2026-06-01'")) == 1


def test_null_keys_that_match_pass_a_key_filter(tmp_path):
    large = pd.DataFrame({"k": pd.array([None, *range(1, 5000)], "Int64")})
    small = pd.DataFrame({"k": pd.array([None, 9000], "Int64")})
    joined = djoin.join(*written(tmp_path, large=large, small=small), nulls_equal=True)
    assert "filter k by k" in plan_of(joined)
    assert joined.compute().k.isna().tolist() == [True]


def test_nulls_equal_is_moot_where_a_side_has_no_nulls(shop):
    days = pd.DataFrame({"day": pd.array([3, None], "Int64")})
    with djoin.track(reorder=True) as run:
        assert len(djoin.join(shop.sales, days, nulls_equal=True)) == 1000
    assert run.counters["join"]["skipped_files"] == 7


PARTS = ["{0} > 1", "{1} <= 2.5", "{0} != 2", "{1}.isna()", "not ({1} in (0, 3))", "{0} < {1}"]
PARTS += ["abs({0} - {1}) <= 1", "({0} == 1 or {1} == 1)", "{1} + 1 == 2", "{0} == 3"]


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 400), marks=pytest.mark.exhaustive)]
)
def test_random_joins_give_the_rows_that_they_do_as_written(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)

        def table(name, rng=rng):
            size = rng.choice([6, 30, 300])

            def column(values, dtype):
                holes = rng.random(size) < rng.choice([0, 0.1])
                return pd.Series(values, dtype=dtype).mask(holes)

            keys = rng.permutation(size) if rng.random() < 0.7 else rng.integers(0, 25, size)
            values = column(rng.integers(0, 5, size), rng.choice(["Int64", "float64"]).item())
            frame = pd.DataFrame({f"k{name}": column(keys, "Int64"), f"v{name}": values})
            return dd.from_pandas(frame, npartitions=2)

        with dask.config.set({"djoin.broadcast-fraction": rng.choice([0.15, 0.15, 0]).item()}):
            frame, names = table("a"), ["a"]
            for name in "bcd":
                how = rng.choice(["inner"] * 6 + ["left", "right", "outer", "semi", "anti"]).item()
                parts = rng.choice(PARTS, rng.choice([0, 1, 2]))
                condition = " and ".join(parts).format(f"v{rng.choice(names)}", f"v{name}")
                frame = djoin.join(
                    frame,
                    table(name),
                    left_on=f"k{rng.choice(names)}",
                    right_on=f"k{name}",
                    how=how,
                    nulls_equal=bool(rng.random() < 0.4),
                    condition=condition or None,
                )
                names += [] if how in ("semi", "anti") else [name]
            counts = frame.groupby(list(frame.columns), dropna=False).size().reset_index()
        with djoin.track():  # No join is moved or filtered here.
            expected = counts.compute()
        assert rows(counts.compute()) == rows(expected), seed
